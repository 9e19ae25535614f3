// Adapter folders as PEFT reads and writes them.
#pragma once

#include "common/files.hpp"
#include "worker/trainer/adapters/layout.hpp"
#include "worker/trainer/tensors/safetensors.hpp"

namespace hone::trainer {

inline constexpr const char* adapter_config_name = "adapter_config.json";
inline constexpr const char* adapter_weights_name = "adapter_model.safetensors";

// Its adapter_config.json, but for the keys that name the base. `experts` is how many X-LoRA mixes.
Json peft_config(const AdapterLayout& layout, const ModelConfig& model, int64_t experts);

// The file that holds a folder's weights, in either of PEFT's formats.
fs::path peft_weights_file(const fs::path& folder);

// The spec that a LoRA or DoRA folder was made with. Its targets are the modules that it has weights for.
// Throws Error(bad_config) for any other kind.
AdapterSpec read_peft_spec(const fs::path& folder);

// Throws Error(bad_config) unless the folder holds exactly this layout's parameters, with the same meaning.
std::vector<float> read_peft_adapter(const fs::path& folder, const AdapterLayout& layout);

}  // namespace hone::trainer
