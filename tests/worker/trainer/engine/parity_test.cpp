// Training against what transformers + PEFT did with the same files.

#include <cmath>
#include <set>

#include "tests/worker/trainer/engine/fixture.hpp"
#include "worker/trainer/model/config.hpp"

namespace hone::trainer {
namespace {

double distance_between(const std::vector<float>& a, const std::vector<float>& b) {
  REQUIRE(a.size() == b.size());
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += std::pow(a[i] - b[i], 2);
  return std::sqrt(sum);
}

doctest::Approx within(const Json& expected, double share) {
  return doctest::Approx(expected.get<double>()).epsilon(share).scale(1e-9);
}

void check_against_reference(Fixture& fixture) {
  const Outcome outcome = fixture.train();
  const Json expected = read_json_file(fixture / "expected.json");
  REQUIRE(outcome.steps.size() == expected["steps"].size());
  for (size_t i = 0; i < outcome.steps.size(); ++i) {
    CHECK(outcome.steps[i].loss == within(expected["steps"][i]["loss"], 1e-5));
    CHECK(outcome.steps[i].grad_norm == within(expected["steps"][i]["grad_norm"], 1e-4));
    CHECK(outcome.steps[i].learning_rate == within(expected["steps"][i]["learning_rate"], 1e-9));
  }
  REQUIRE(outcome.evals.size() == expected["eval_losses"].size());
  for (const EvalMetrics& eval : outcome.evals)
    CHECK(eval.eval_loss == within(expected["eval_losses"][eval.step], 1e-5));

  const std::vector<float> end = all_values(fixture / "expected.safetensors");
  const double change = distance_between(end, all_values(fixture / "first/adapter_model.safetensors"));
  CHECK(distance_between(all_values(outcome.adapter_folder() / "adapter_model.safetensors"), end) < 1e-3 * change);
}

TEST_CASE("every fixture trains as in PEFT, whatever the micro-batch size, recomputation and threads") {
  for (const std::string& name : Fixture::names()) {
    for (const char* setting : {"seed=1", "train.micro_batch_tokens=40", "train.recompute=true"}) {
      INFO(name, " with ", std::string(setting));
      Fixture fixture(name, {setting});
      fixture.job.device.threads = std::string_view(setting) == "seed=1" ? 2 : 1;
      check_against_reference(fixture);
    }
  }
}

TEST_CASE("every family has a fixture") {
  std::set<std::string_view> covered;
  for (const std::string& name : Fixture::names()) {
    covered.insert(read_model_config(Fixture(name) / "base").family->model_type);
  }
  for (const Family& family : families())
    CHECK_MESSAGE(covered.contains(family.model_type), std::string(family.model_type));
}

TEST_CASE("the result names its tensors and targets as PEFT does") {
  for (const char* name : {"gpt2", "llama-v4"}) {
    Fixture fixture(name);
    fixture.job.model_revision = "0123abc";
    const fs::path folder = fixture.train().adapter_folder();
    const StoredTensors written = open_safetensors(folder / "adapter_model.safetensors");
    for (const auto& [key, tensor] : open_safetensors(fixture / "expected.safetensors")) {
      CHECK(written.at(key).shape == tensor.shape);
    }
    const Json config = read_json_file(folder / "adapter_config.json");
    const Json peft = read_json_file(fixture / "first/adapter_config.json");
    for (const char* key : {"peft_type", "task_type", "r", "lora_alpha", "fan_in_fan_out", "base_model_name_or_path"}) {
      CHECK(config[key] == peft[key]);
    }
    CHECK(config["revision"] == "0123abc");
  }
}

}  // namespace
}  // namespace hone::trainer
