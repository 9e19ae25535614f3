#pragma once

// Adapter folders as PEFT reads and writes them.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "worker/trainer/adapters/lora.hpp"

namespace hone::trainer {

inline constexpr const char* adapter_weights_name = "adapter_model.safetensors";

// What serving an adapter needs to know of its base.
struct BaseModel {
  fs::path folder;
  std::string id;
  std::optional<std::string> revision;
  std::optional<std::string> chat_template;     // The one that training used.
  std::optional<std::string> tokenizer_config;  // In place of the base's own.
};

// Writes the config and weights, the base's tokenizer and the chat template into a folder that exists.
void write_peft_adapter(const fs::path& folder, const LoraLayout& layout, std::span<const float> weights,
                        const BaseModel& base);

// Throws Error(bad_config) unless the folder holds exactly this layout's parameters, with the same meaning.
std::vector<float> read_peft_adapter(const fs::path& folder, const LoraLayout& layout);

}  // namespace hone::trainer
