#pragma once

// Weights as they are published, whatever their format and however they are sharded.

#include "worker/trainer/tensors/safetensors.hpp"

namespace hone::trainer {

// One file. Reads only what describes its tensors. Throws Error(bad_config).
StoredTensors open_tensors(const fs::path& path);

bool holds_model_tensors(const fs::path& folder);

// Every tensor of a model's folder. Throws Error(bad_config) naming a file that is missing or damaged.
StoredTensors open_model_tensors(const fs::path& folder);

}  // namespace hone::trainer
