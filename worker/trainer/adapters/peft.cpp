#include "worker/trainer/adapters/peft.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "common/words.hpp"
#include "worker/trainer/adapters/parameter_files.hpp"
#include "worker/trainer/model/config_reader.hpp"

namespace hone::trainer {
namespace {

constexpr const char* adapter_config_name = "adapter_config.json";
constexpr std::array tokenizer_names{"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"};

// Only keys that every PEFT release knows, since older ones refuse the others.
Json adapter_config(const LoraLayout& layout, const BaseModel& base) {
  const AdapterSpec& spec = layout.spec();
  const bool whole_alpha = spec.alpha == std::floor(spec.alpha);
  return {{"peft_type", "LORA"},
          {"task_type", "CAUSAL_LM"},
          {"base_model_name_or_path", base.id},
          {"revision", base.revision},
          {"r", spec.rank},
          {"lora_alpha", whole_alpha ? Json(static_cast<int64_t>(spec.alpha)) : Json(spec.alpha)},
          {"lora_dropout", spec.dropout},
          {"target_modules", layout.targets()},
          {"fan_in_fan_out", layout.transposed_base()},
          {"bias", "none"},
          {"inference_mode", true}};
}

// The same weights mean something else under another scale.
void check_same_meaning(const ConfigReader& config, const AdapterSpec& spec) {
  const auto has = [&](const char* key) { return config.find(key) != nullptr && !config.find(key)->empty(); };
  if (config.text("peft_type") != "LORA" || config.flag("use_dora", false) || has("rank_pattern") ||
      has("alpha_pattern")) {
    throw Error(FailureClass::bad_config, "this is not a plain LoRA adapter with one rank and alpha",
                "start from one that is");
  }
  const int64_t rank = config.count("r");
  const double rank_stabiliser = config.flag("use_rslora", false) ? std::sqrt(rank) : 1;
  const double alpha = config.positive("lora_alpha") * rank_stabiliser;
  if (rank != spec.rank || std::abs(alpha / spec.alpha - 1) > 1e-5) {
    throw Error(FailureClass::bad_config,
                fmt::format("it was made with another rank or scale than the job's rank {} and alpha {}", spec.rank,
                            spec.alpha),
                fmt::format("set adapter.rank to {} and adapter.alpha to {:g}", rank, alpha));
  }
}

void check_nothing_left_over(StoredTensors stored, const LoraLayout& layout) {
  for (const Parameter& parameter : layout.parameters()) stored.erase(parameter.name);
  if (stored.empty()) return;
  throw Error(FailureClass::bad_config,
              fmt::format("the adapter holds {}, which this job would lose", excerpt(stored.begin()->first)),
              "set adapter.targets to the modules that it was made for");
}

}  // namespace

void write_peft_adapter(const fs::path& folder, const LoraLayout& layout, std::span<const float> weights,
                        const BaseModel& base) {
  write_file_atomically(folder / adapter_config_name, dump_json(adapter_config(layout, base), 2) + "\n");
  write_safetensors(folder / adapter_weights_name, name_values(layout.parameters(), weights));
  for (const char* name : tokenizer_names) {
    if (fs::exists(base.folder / name)) write_file_atomically(folder / name, read_file(base.folder / name));
  }
  if (base.tokenizer_config) write_file_atomically(folder / "tokenizer_config.json", *base.tokenizer_config);
  if (base.chat_template) write_file_atomically(folder / "chat_template.jinja", *base.chat_template);
}

std::vector<float> read_peft_adapter(const fs::path& folder, const LoraLayout& layout) {
  check_same_meaning(ConfigReader(read_json_file(folder / adapter_config_name)), layout.spec());
  const StoredTensors stored = open_safetensors(folder / adapter_weights_name);
  std::vector<float> weights = gather_values(layout.parameters(), stored);
  check_nothing_left_over(stored, layout);
  if (!std::ranges::all_of(weights, [](float weight) { return std::isfinite(weight); })) {
    throw Error(FailureClass::bad_config, "the adapter holds weights that are not finite", "start from an earlier one");
  }
  return weights;
}

}  // namespace hone::trainer
