#include "worker/trainer/backend/host_limits.hpp"

#include <algorithm>
#include <fstream>

#include "common/files.hpp"

namespace hone::trainer {

std::vector<std::string> values_in(const char* path, std::string_view label) {
  std::vector<std::string> values;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const size_t start = line.find_first_not_of(": \t", line.find(':'));
    if (line.starts_with(label) && start != std::string::npos) values.push_back(line.substr(start));
  }
  return values;
}

std::optional<double> group_limit(const char* name) {
  const std::vector<std::string> groups = values_in("/proc/self/cgroup", "0::");
  std::optional<double> tightest;
  for (fs::path group = groups.empty() ? "/" : groups.front();; group = group.parent_path()) {
    std::ifstream file("/sys/fs/cgroup" / group.relative_path() / name);
    if (double limit = 0; file >> limit) {
      if (double period = 0; file >> period) limit /= period;
      tightest = std::min(limit, tightest.value_or(limit));
    }
    if (!group.has_relative_path()) return tightest;
  }
}

uint64_t free_memory() {
  const std::vector<std::string> available = values_in("/proc/meminfo", "MemAvailable");
  if (available.empty()) return 0;
  const double bytes = std::atof(available.front().c_str()) * 1024;
  return static_cast<uint64_t>(std::min(bytes, group_limit("memory.max").value_or(bytes)));
}

}  // namespace hone::trainer
