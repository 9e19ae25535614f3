#include "worker/agent/metrics_file.hpp"

#include <sstream>

namespace hone::agent {

MetricsFile::MetricsFile(const fs::path& path, std::optional<int64_t> resumed_step) {
  std::string kept;
  if (resumed_step && fs::exists(path)) {
    std::istringstream lines(read_file(path));
    for (std::string line; std::getline(lines, line);) {
      if (admit_old_line(line, *resumed_step)) kept += line + '\n';
    }
  }
  write_file_atomically(path, kept);
  file_ = File::append(path);
}

void MetricsFile::add(const StepMetrics& metrics) {
  if (admit(metrics)) file_->write(dump_json(metrics) + '\n');
}

void MetricsFile::add(const EvalMetrics& metrics) {
  if (admit(metrics)) file_->write(dump_json(metrics) + '\n');
}

bool MetricsFile::admit(const StepMetrics& metrics) {
  int64_t& last = last_steps_[metrics.adapter];
  if (metrics.step <= last) return false;
  last = metrics.step;
  return true;
}

bool MetricsFile::admit(const EvalMetrics& metrics) {
  int64_t& last = last_evaluated_.try_emplace(metrics.adapter, -1).first->second;
  if (metrics.step <= last) return false;
  last = metrics.step;
  evaluations_.push_back(metrics);
  return true;
}

bool MetricsFile::admit_old_line(const std::string& line, int64_t resumed_step) {
  try {
    const Json json = parse_json(line);
    if (json.at("step").get<int64_t>() > resumed_step) return false;
    return json.contains("eval_loss") ? admit(json.get<EvalMetrics>()) : admit(json.get<StepMetrics>());
  } catch (const std::exception&) {
    return false;  // Torn by a crash.
  }
}

}  // namespace hone::agent
