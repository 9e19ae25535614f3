#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <vector>

#include "common/files.hpp"
#include "proto/messages/records.hpp"

namespace hone::agent {

// metrics.jsonl of an output folder: each step and each evaluation of each adapter once, in order.
class MetricsFile {
 public:
  // Keeps the whole lines up to `resumed_step`, and none for a fresh run. They go into a new file, so that an earlier
  // attempt that is still alive writes to one that nobody sees.
  MetricsFile(const fs::path& path, std::optional<int64_t> resumed_step);

  void add(const StepMetrics& metrics);
  void add(const EvalMetrics& metrics);
  void sync() { file_->sync(); }  // Safe beside add.

  const std::vector<EvalMetrics>& evaluations() const { return evaluations_; }

 private:
  bool admit(const StepMetrics& metrics);
  bool admit(const EvalMetrics& metrics);
  bool admit_old_line(const std::string& line, int64_t resumed_step);

  std::optional<File> file_;
  // By adapter.
  std::map<std::optional<std::string>, int64_t> last_steps_;
  std::map<std::optional<std::string>, int64_t> last_evaluated_;
  std::vector<EvalMetrics> evaluations_;
};

}  // namespace hone::agent
