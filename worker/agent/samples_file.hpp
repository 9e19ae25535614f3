#pragma once

#include <optional>
#include <span>
#include <vector>

#include "common/files.hpp"
#include "proto/messages/records.hpp"

namespace hone::agent {

inline constexpr const char* samples_name = "samples.jsonl";

// samples.jsonl of an output folder: each step, adapter and row once. A job with no samples has no such file.
class SamplesFile {
 public:
  // Keeps the lines up to `resumed_step`, and none for a fresh run.
  SamplesFile(fs::path path, std::optional<int64_t> resumed_step);

  void add(std::span<const GeneratedSample> samples);
  const std::vector<GeneratedSample>& samples() const { return samples_; }

 private:
  void write() const;

  fs::path path_;
  std::vector<GeneratedSample> samples_;
};

}  // namespace hone::agent
