#include "tests/worker/trainer/engine/fixture.hpp"

#include <spdlog/spdlog.h>

#include "proto/spec/spec.hpp"
#include "worker/trainer/backend/cpu/cpu.hpp"

namespace hone::trainer {
namespace {

class Recorder final : public Supervisor {
 public:
  Recorder(Outcome& outcome, std::optional<int64_t> stop_after) : outcome_(outcome), stop_after_(stop_after) {}

  void report(const piped::Up& message) override {
    const std::scoped_lock lock(mutex_);
    std::visit(
        Overloaded{[&](const piped::Started& started) { outcome_.started = started; },
                   [&](const piped::Stepped& step) { outcome_.steps.push_back(step.metrics); },
                   [&](const piped::Evaluated& eval) { outcome_.evals.push_back(eval.metrics); },
                   [&](const piped::Saved& saved) { outcome_.checkpoints.push_back(saved); }, [](const auto&) {}},
        message);
  }
  // A rank that is alone has no use for these.
  void post(const std::string& key, const std::string& /*value*/) override { FAIL(key); }
  std::string await(const std::string& key) override { throw std::logic_error(key); }
  void abandon(const Failure& failure, const std::function<void()>& /*release*/) override { failure.raise(); }
  bool stop_requested() override { return !outcome_.steps.empty() && outcome_.steps.back().step == stop_after_; }

 private:
  Outcome& outcome_;
  std::optional<int64_t> stop_after_;
  std::mutex mutex_;
};

fs::path families_folder() { return testing::source_path("tests/fixtures/families"); }

}  // namespace

Fixture::Fixture(std::string_view name, std::initializer_list<std::string_view> overrides) {
  spdlog::set_level(spdlog::level::err);
  fs::copy(families_folder() / name, folder_.path(), fs::copy_options::recursive);
  const piped::LocalFile rows{folder_ / "rows.jsonl", "rows.jsonl"};
  job = {.spec = read_json_file(folder_ / "job.json"),
         .model_folder = folder_ / "base",
         .model_id = "base",
         .train_files = {rows},
         .eval_files = {rows},
         .init_adapter_folder = folder_ / "first",
         .cache_folder = folder_ / "cache",
         .device = {.name = "the test's CPU", .threads = 1, .precisions = {"fp32"}}};
  for (const std::string_view assignment : overrides) set(assignment);
}

std::vector<std::string> Fixture::names() {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(families_folder())) names.push_back(entry.path().filename());
  return names;
}

void Fixture::set(std::string_view assignment) { apply_override(job.spec, assignment); }

Outcome Fixture::train(const Attempt& attempt) {
  outcome_ = {};
  Recorder recorder(outcome_, attempt.stop_after);
  const fs::path folder = folder_ / fmt::format("attempt-{}", ++attempts_);
  outcome_.last = trainer::train({job, folder, attempt.resume_from}, cpu_platform(), recorder);
  return outcome_;
}

std::vector<float> all_values(const fs::path& path) {
  std::vector<float> values;
  for (const auto& [name, tensor] : open_safetensors(path)) {
    const size_t count = tensor.bytes / sizeof(float);
    values.resize(values.size() + count);
    tensor.read(0, static_cast<int64_t>(count), DType::f32, &values[values.size() - count]);
  }
  return values;
}

}  // namespace hone::trainer
