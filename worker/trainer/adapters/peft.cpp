#include "worker/trainer/adapters/peft.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "common/words.hpp"
#include "worker/trainer/adapters/parameter_files.hpp"
#include "worker/trainer/model/config_reader.hpp"
#include "worker/trainer/tensors/model_tensors.hpp"

namespace hone::trainer {
namespace {

// The oldest releases of PEFT refuse keys that they do not know, so the newer ones stand only where they matter.
Json lora_config(const AdapterLayout& layout, const ModelConfig& model) {
  const AdapterSpec& spec = layout.spec();
  const bool whole_alpha = spec.alpha == std::floor(spec.alpha);
  Json config = {{"peft_type", "LORA"},
                 {"r", spec.rank},
                 {"lora_alpha", whole_alpha ? Json(static_cast<int64_t>(spec.alpha)) : Json(spec.alpha)},
                 {"lora_dropout", spec.dropout},
                 {"target_modules", layout.targets()},
                 {"fan_in_fan_out", model.family->transposed},
                 {"bias", "none"}};
  if (spec.rslora) config["use_rslora"] = true;
  if (layout.is_dora()) config["use_dora"] = true;
  if (!layout.saved_modules().empty()) config["modules_to_save"] = layout.saved_modules();
  return config;
}

Json xlora_config(const XLoraSpec& spec, int64_t hidden, int64_t experts) {
  Json folders = Json::object();
  for (int64_t expert = 0; expert < experts; ++expert) folders[std::to_string(expert)] = std::to_string(expert);
  return {{"peft_type", "XLORA"},
          {"hidden_size", hidden},
          {"adapters", folders},
          {"xlora_depth", spec.depth},
          {"xlora_size", spec.size},
          {"xlora_dropout_p", spec.dropout},
          {"layerwise_scalings", spec.layerwise},
          {"enable_softmax", spec.softmax},
          {"softmax_temperature", spec.temperature},
          {"top_k_lora", spec.top_k},
          {"enable_softmax_topk", spec.top_k_softmax},
          {"scaling_pass_value", spec.scaling_pass_value},
          {"global_scaling_weight", spec.global_scale},
          {"use_trainable_adapters", false}};
}

AdapterSpec spec_in(const ConfigReader& config) {
  const auto has = [&](const char* key) { return config.find(key) != nullptr && !config.find(key)->empty(); };
  if (config.text("peft_type") != "LORA" || has("rank_pattern") || has("alpha_pattern"))
    throw Error(FailureClass::bad_config, "this is not a LoRA adapter with one rank and alpha", "use one that is");
  const Json* dropout = config.find("lora_dropout");
  return {.type = config.flag("use_dora", false) ? "dora" : "lora",
          .rank = config.count("r"),
          .alpha = config.positive("lora_alpha"),
          .dropout = dropout != nullptr && dropout->is_number() ? std::clamp(dropout->get<double>(), 0.0, 0.99) : 0,
          .rslora = config.flag("use_rslora", false)};
}

// The same weights mean something else under another scale.
void check_same_meaning(const ConfigReader& config, const AdapterLayout& layout) {
  if (layout.is_xlora()) {
    if (config.text("peft_type") == "XLORA") return;
    throw Error(FailureClass::bad_config, "this is not an X-LoRA adapter",
                "list LoRA adapters under adapter.experts instead");
  }
  const AdapterSpec made = spec_in(config);
  const AdapterSpec& spec = layout.spec();
  if (made.type != spec.type)
    throw Error(FailureClass::bad_config, fmt::format("it is a {} adapter", made.type),
                "set adapter.type to " + made.type);
  const auto stabiliser = [&](bool rslora) { return rslora ? std::sqrt(made.rank) : 1; };
  const double alpha = made.alpha * stabiliser(made.rslora) / stabiliser(spec.rslora);
  if (made.rank != spec.rank || std::abs(alpha / spec.alpha - 1) > 1e-5) {
    throw Error(FailureClass::bad_config,
                fmt::format("it was made with another rank or scale than the job's rank {} and alpha {}", spec.rank,
                            spec.alpha),
                fmt::format("set adapter.rank to {} and adapter.alpha to {:g}", made.rank, alpha));
  }
}

StoredTensors open_peft_tensors(const fs::path& folder) {
  StoredTensors stored;
  for (auto& [name, tensor] : open_tensors(peft_weights_file(folder))) {
    // Some releases of PEFT store DoRA's magnitudes as a module's weight.
    stored[name.ends_with("lora_magnitude_vector.weight") ? name.substr(0, name.rfind('.')) : name] = std::move(tensor);
  }
  return stored;
}

void check_nothing_left_over(const StoredTensors& stored, const AdapterLayout& layout) {
  for (const auto& [name, tensor] : stored) {
    if (layout.find(name) != nullptr) continue;
    throw Error(FailureClass::bad_config, fmt::format("the adapter holds {}, which this job would lose", excerpt(name)),
                name.find(".lora_") != std::string::npos
                    ? "set adapter.targets to the modules that it was made for"
                    : "set adapter.modules_to_save to the modules that it holds whole");
  }
}

}  // namespace

Json peft_config(const AdapterLayout& layout, const ModelConfig& model, int64_t experts) {
  Json config = layout.is_xlora() ? xlora_config(layout.xlora(), model.hidden, experts) : lora_config(layout, model);
  config["task_type"] = model.classifies ? "SEQ_CLS" : "CAUSAL_LM";
  config["inference_mode"] = true;
  return config;
}

fs::path peft_weights_file(const fs::path& folder) {
  const fs::path pickled = folder / "adapter_model.bin";
  return !fs::exists(folder / adapter_weights_name) && fs::exists(pickled) ? pickled : folder / adapter_weights_name;
}

AdapterSpec read_peft_spec(const fs::path& folder) {
  AdapterSpec spec = spec_in(ConfigReader(read_json_file(folder / adapter_config_name)));
  for (const auto& [key, tensor] : open_peft_tensors(folder)) {
    const std::string name = key.starts_with(peft_prefix) ? key.substr(peft_prefix.size()) : key;
    if (name.ends_with(".lora_A.weight")) spec.targets.push_back(name.substr(0, name.rfind(".lora_A")));
    if (name.find(".lora_") == std::string::npos) spec.modules_to_save.push_back(name.substr(0, name.rfind('.')));
  }
  if (spec.targets.empty())
    throw Error(FailureClass::bad_config, "the adapter holds no LoRA weights", "use one that PEFT or hone saved");
  return spec;
}

std::vector<float> read_peft_adapter(const fs::path& folder, const AdapterLayout& layout) {
  check_same_meaning(ConfigReader(read_json_file(folder / adapter_config_name)), layout);
  const StoredTensors stored = open_peft_tensors(folder);
  const ValueSource source = stored_values(layout.parameters(), stored);
  check_nothing_left_over(stored, layout);
  std::vector<float> weights = read_all(layout.parameters(), source);
  if (!std::ranges::all_of(weights, [](float weight) { return std::isfinite(weight); }))
    throw Error(FailureClass::bad_config, "the adapter holds weights that are not finite", "start from an earlier one");
  return weights;
}

}  // namespace hone::trainer
