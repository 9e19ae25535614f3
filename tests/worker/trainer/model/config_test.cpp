#include "worker/trainer/model/config.hpp"

#include <fmt/format.h>

#include "tests/support/support.hpp"
#include "worker/trainer/model/weight_files.hpp"

namespace hone::trainer {
namespace {

// A fixture's model folder whose config.json has been patched.
class PatchedModel : public testing::TempFolder {
 public:
  PatchedModel(std::string_view fixture, std::string_view patch) {
    fs::copy(testing::source_path("tests/fixtures/families") / fixture / "base", path());
    Json config = read_json_file(path() / "config.json");
    config.merge_patch(parse_json(patch));
    write("config.json", dump_json(config));
  }

  ModelConfig config() const { return read_model_config(path()); }
  std::string fingerprint() const { return WeightFiles(path(), config()).fingerprint(); }
  void check_refused(std::initializer_list<std::string_view> parts) const {
    testing::check_error([&] { fingerprint(); }, FailureClass::bad_config, parts);
  }
};

TEST_CASE("what hone cannot run is refused by name") {
  PatchedModel("llama", R"({"model_type": "mamba"})").check_refused({"config.json", "\"mamba\"", "llama, mistral"});
  PatchedModel("llama", R"({"rope_parameters": {"rope_type": "yarn"}})").check_refused({"rope type \"yarn\""});
  PatchedModel("llama-v4", R"({"rope_scaling": {"type": "longrope"}})").check_refused({"rope type \"longrope\""});
  PatchedModel("llama", R"({"hidden_act": "mish"})").check_refused({"\"mish\""});
  PatchedModel("llama", R"({"quantization_config": {"bits": 4}})").check_refused({"quantised"});
  PatchedModel("llama", R"({"partial_rotary_factor": 0.5})").check_refused({"partial_rotary_factor"});
}

TEST_CASE("a wrong or missing value names its key") {
  PatchedModel("llama", R"({"hidden_size": null})").check_refused({"config.json", "hidden_size is missing"});
  PatchedModel("gpt2", R"({"n_layer": "two"})").check_refused({"n_layer is \"two\"", "whole number"});
  PatchedModel("llama", R"({"num_key_value_heads": 3})").check_refused({"divide evenly"});
}

TEST_CASE("no value of any key does worse than an Error") {
  const Json original = read_json_file(PatchedModel("qwen2", "{}") / "config.json");
  int refused = 0;
  for (const auto& [key, ignored] : original.items()) {
    for (const char* value : {"0", "-1", "16777216", "1e300", "\"x\"", "[]", "{}"}) {
      try {
        PatchedModel("qwen2", fmt::format("{{\"{}\": {}}}", key, value)).fingerprint();
      } catch (const Error&) {
        ++refused;
      }
    }
  }
  CHECK(refused > 50);
}

TEST_CASE("both forms of config.json give the same model") {
  const std::string old_form = PatchedModel("llama-v4", "{}").config().fingerprint();
  const PatchedModel new_form("llama-v4", R"({"rope_theta": null, "rope_scaling": null,
    "rope_parameters": {"rope_type": "linear", "factor": 2, "rope_theta": 300}})");
  CHECK(new_form.config().fingerprint() == old_form);
  CHECK(PatchedModel("llama-v4", R"({"rope_theta": 400})").config().fingerprint() != old_form);
}

TEST_CASE("Qwen's window applies only when it is switched on, and then to the upper layers") {
  const ModelConfig on = PatchedModel("qwen2", R"({"layer_types": null})").config();
  CHECK(on.attention[0].window == 0);
  CHECK(on.attention[1].window == 50);
  CHECK(PatchedModel("qwen2", R"({"use_sliding_window": false})").config().attention[1].window == 0);
}

TEST_CASE("weights that do not go with the config say how") {
  PatchedModel("qwen3", R"({"intermediate_size": 36})").check_refused({"gate_proj.weight", "[35, 24]", "[36, 24]"});
  PatchedModel("llama", R"({"tie_word_embeddings": false})").check_refused({"lack the tensor lm_head.weight"});

  const PatchedModel sharded("llama", "{}");
  const Json index = read_json_file(sharded / "model.safetensors.index.json");
  const std::string shard = index["weight_map"]["model.norm.weight"];
  fs::remove(sharded / shard);
  sharded.check_refused({"lacks the shard", shard});
  sharded.write("model.safetensors.index.json", R"({"weight_map": {"a": "../elsewhere.safetensors"}})");
  sharded.check_refused({"not a file beside it"});
  fs::remove(sharded / "model.safetensors.index.json");
  sharded.check_refused({"holds no model.safetensors"});
}

}  // namespace
}  // namespace hone::trainer
