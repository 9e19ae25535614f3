#include "worker/trainer/backend/cpu/machine.hpp"

#include <omp.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <optional>

#include "common/files.hpp"
#include "worker/trainer/backend/cpu/gemm.hpp"
#include "worker/trainer/backend/cpu/row_kernels.hpp"

namespace hone::trainer::cpu {
namespace {

// What follows the colon on each line that starts with `label`.
std::vector<std::string> values_in(const char* path, std::string_view label) {
  std::vector<std::string> values;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const size_t start = line.find_first_not_of(": \t", line.find(':'));
    if (line.starts_with(label) && start != std::string::npos) values.push_back(line.substr(start));
  }
  return values;
}

// The tightest limit in this file of the process's control group and those above it. A limit is one number, or a
// quota and its period; "max" is none.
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

// Two threads of one core share its vector units, so the second only gets in the way.
int threads_per_core() {
  const std::vector<std::string> threads = values_in("/proc/cpuinfo", "siblings");
  const std::vector<std::string> cores = values_in("/proc/cpuinfo", "cpu cores");
  if (threads.empty() || cores.empty()) return 1;
  return std::max(1, std::atoi(threads.front().c_str()) / std::max(1, std::atoi(cores.front().c_str())));
}

int usable_threads() {
  // OpenMP's count obeys the affinity mask and OMP_NUM_THREADS.
  int threads = omp_get_max_threads();
  if (std::getenv("OMP_NUM_THREADS") != nullptr) return threads;
  const auto processors = static_cast<int>(values_in("/proc/cpuinfo", "processor").size());
  if (processors > 0) threads = std::min(threads, processors / threads_per_core());
  if (const auto quota = group_limit("cpu.max")) threads = std::min(threads, static_cast<int>(std::ceil(*quota)));
  return std::max(threads, 1);
}

}  // namespace

uint64_t free_memory() {
  const std::vector<std::string> available = values_in("/proc/meminfo", "MemAvailable");
  if (available.empty()) return 0;
  const double bytes = std::atof(available.front().c_str()) * 1024;
  return static_cast<uint64_t>(std::min(bytes, group_limit("memory.max").value_or(bytes)));
}

Device describe_machine() {
  const std::vector<std::string> names = values_in("/proc/cpuinfo", "model name");
  return {.accelerator = "cpu",
          .name = names.empty() ? "CPU" : names.front(),
          .memory_bytes = free_memory(),
          .threads = usable_threads(),
          .capability = row_kernels().instruction_set,
          .precisions = {"fp32"},
          .libraries = {{"oneDNN", gemm_version()}}};
}

}  // namespace hone::trainer::cpu
