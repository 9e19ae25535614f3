#include "worker/trainer/adapters/saved_model.hpp"

#include <fmt/format.h>

#include "common/words.hpp"
#include "worker/trainer/adapters/peft.hpp"
#include "worker/trainer/model/config_reader.hpp"
#include "worker/trainer/tensors/model_tensors.hpp"
#include "worker/trainer/text/model_text.hpp"

namespace hone::trainer {
namespace {

// These change what the weights mean, and most of them leave no trace in the tensors' names.
void refuse_variants(const ConfigReader& config) {
  for (const char* key : {"layer_replication", "alora_invocation_tokens", "use_qalora", "use_trainable_adapters"}) {
    const Json* value = config.find(key);
    if (value == nullptr || value->empty() || *value == false) continue;
    throw Error(FailureClass::bad_config, fmt::format("it sets {}, which hone does not follow", key), "use PEFT");
  }
  const Json* start = config.find("init_lora_weights");
  for (const char* method : {"pissa", "olora", "corda", "loftq"}) {
    if (start == nullptr || !start->is_string() || !start->get<std::string>().starts_with(method)) continue;
    throw Error(FailureClass::bad_config, fmt::format("it was trained on a base that {} had changed", method),
                "save it from PEFT as a plain LoRA adapter, with path_initial_model_for_weight_conversion");
  }
}

// PEFT keeps no names, so its own folders get transformers' defaults.
std::vector<std::string> saved_classes(const fs::path& folder, const ModelConfig& model) {
  const std::string head = fmt::format("{}{}.weight", peft_prefix, model.family->names->classifier);
  const StoredTensors stored = open_tensors(peft_weights_file(folder));
  if (!stored.contains(head) || stored.at(head).shape.size() != 2 || stored.at(head).shape[1] != model.hidden)
    throw Error(FailureClass::bad_config, "it holds no classifier for this model", "check that the base is its own");
  stored.at(head).expect(stored.at(head).shape, "hone");
  const Json names = fs::exists(folder / "classes.json") ? read_json_file(folder / "classes.json") : Json();
  std::vector<std::string> classes;
  for (int64_t i = 0; i < stored.at(head).shape[0]; ++i) {
    const Json::json_pointer place(fmt::format("/id2label/{}", i));
    const bool named = names.contains(place) && names[place].is_string();
    classes.push_back(named ? names[place].get<std::string>() : fmt::format("LABEL_{}", i));
  }
  return classes;
}

// With PEFT's defaults.
XLoraSpec saved_xlora(const ConfigReader& config) {
  const auto number = [&](const char* key, double fallback) {
    const Json* value = config.find(key);
    if (value == nullptr || value->is_number()) return value == nullptr ? fallback : value->get<double>();
    throw Error(FailureClass::bad_config, fmt::format("{} is not a number", key), "copy the folder again");
  };
  constexpr int64_t depth_max = 1024;
  return {.depth = std::min(config.count("xlora_depth", 1), depth_max),
          .size = config.count("xlora_size", 2048),
          .dropout = number("xlora_dropout_p", 0.2),
          .layerwise = config.flag("layerwise_scalings", false),
          .softmax = config.flag("enable_softmax", true),
          .temperature = config.positive("softmax_temperature", 1),
          .top_k = config.find("top_k_lora") != nullptr ? std::optional(config.count("top_k_lora")) : std::nullopt,
          .top_k_softmax = config.flag("enable_softmax_topk", false),
          .scaling_pass_value = number("scaling_pass_value", 0),
          .global_scale = number("global_scaling_weight", 1)};
}

// They are saved in numbered folders, whatever the config calls them.
std::vector<std::string> saved_experts(const fs::path& folder, const ConfigReader& config) {
  const Json* listed = config.find("adapters");
  if (listed == nullptr || listed->empty())
    throw Error(FailureClass::bad_config, "it lists no experts", "copy the folder again");
  std::vector<std::string> folders(listed->size());
  for (size_t i = 0; i < folders.size(); ++i) folders[i] = folder / std::to_string(i);
  return folders;
}

// Also makes of `model` what the adapter's job did.
Adapter open_adapter(const fs::path& folder, ModelConfig& model) {
  const ConfigReader config(read_json_file(folder / adapter_config_name));
  refuse_variants(config);
  model.classifies = config.text("task_type", "") == "SEQ_CLS";
  JobSpec spec;
  std::vector<std::string> experts;
  if (config.text("peft_type") == "XLORA") {
    spec.adapter.type = "xlora";
    spec.xlora = saved_xlora(config);
    experts = saved_experts(folder, config);
  } else {
    spec.adapter = read_peft_spec(folder);
  }
  model.copies_head = unties_head(model, spec.adapter);
  return {model, spec, experts, model.classifies ? saved_classes(folder, model) : std::vector<std::string>(), {}};
}

}  // namespace

SavedModel::SavedModel(const piped::ModelFolders& folders)
    : folder(folders.model),
      adapter_folder(folders.adapter),
      settings(read_base_settings(adapter_folder.value_or(folder))),
      config(read_model_config(folder, adapter_folder ? settings.config_overrides : Json::object())) {
  if (!adapter_folder) {
    config.classifies =
        dump_json(config.source.value("architectures", Json())).find("ForSequenceClassification") != std::string::npos;
  } else {
    try {
      adapter.emplace(open_adapter(*adapter_folder, config));
      weights = source_of(read_peft_adapter(*adapter_folder, adapter->layout));
    } catch (const Error& error) {
      // The usual fixes name a spec's keys, and here there is no spec.
      const bool names_key = error.fix().find("adapter.") != std::string::npos || error.fix().starts_with("use all-") ||
                             error.fix().starts_with("check that they");
      throw Error(error.failure_class(), error.cause(),
                  names_key ? "name the model that it was trained on with --base" : error.fix())
          .at(adapter_folder->string());
    }
  }
  files = WeightFiles(folder, config, adapter && trains_pooler(config, adapter->layout.spec()));
}

std::optional<std::string> SavedModel::chat_template() const {
  if (settings.no_chat_template) return std::nullopt;
  TemplateSources sources = adapter_folder ? read_chat_templates(*adapter_folder) : TemplateSources();
  if (!sources.usual && !sources.for_tools) sources = read_chat_templates(folder);
  return sources.usual ? sources.usual : sources.for_tools;
}

}  // namespace hone::trainer
