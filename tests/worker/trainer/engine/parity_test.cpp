// Training against what transformers + PEFT did with the same files.

#include <set>

#include "tests/worker/trainer/engine/fixture/fixture.hpp"
#include "worker/trainer/model/config.hpp"

namespace hone::trainer {
namespace {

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

TEST_CASE("a GPU's methods give the same steps, also with dropout and with only some modules adapted") {
  for (const std::string& name : Fixture::names()) {
    CAPTURE(name);
    Fixture fixture(name);
    Fixture dropping(name, {"adapter.dropout=0.3"});
    const Outcome usual = dropping.train();
    const testing::ScopedVariable methods("HONE_METHODS", "+widening,+padding");
    check_against_reference(fixture);
    check_close(dropping.train(), usual);
  }
  Fixture some("llama", {"adapter.init_from=null", "adapter.targets=[v_proj, layers.0.mlp.up_proj]"});
  some.job.init_adapter_folder.reset();
  const Outcome usual = some.train();
  const testing::ScopedVariable methods("HONE_METHODS", "+widening");
  check_close(some.train(), usual);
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
