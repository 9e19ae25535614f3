#pragma once

#include <mutex>
#include <vector>

#include "tests/support/support.hpp"
#include "worker/trainer/engine/training.hpp"
#include "worker/trainer/tensors/safetensors.hpp"

namespace hone::trainer {

// What one attempt reported.
struct Outcome {
  piped::Started started;
  std::vector<StepMetrics> steps;
  std::vector<EvalMetrics> evals;
  std::vector<piped::Saved> checkpoints;
  piped::Up last;

  fs::path adapter_folder() const { return std::get<piped::Finished>(last).adapter_folder; }
  std::string adapter_bytes() const { return read_file(adapter_folder() / "adapter_model.safetensors"); }
};

// A job from tests/fixtures/families, copied so that a test may change its files.
class Fixture {
 public:
  explicit Fixture(std::string_view name, std::initializer_list<std::string_view> overrides = {});

  static std::vector<std::string> names();

  fs::path operator/(std::string_view name) const { return folder_ / name; }
  void set(std::string_view assignment);

  struct Attempt {
    std::optional<std::string> resume_from;
    std::optional<int64_t> stop_after;
  };
  Outcome train(const Attempt& attempt = {});
  // What the last attempt reported, also if it threw.
  const Outcome& outcome() const { return outcome_; }

  piped::LocalJob job;

 private:
  testing::TempFolder folder_;
  Outcome outcome_;
  int attempts_ = 0;
};

// Every value of a safetensors file, in the order of the tensors' names.
std::vector<float> all_values(const fs::path& path);

}  // namespace hone::trainer
