#pragma once

#include "worker/trainer/adapters/saved_model.hpp"

namespace hone::trainer {

// Writes one safetensors file, holding one of the model's tensors in memory at a time. It has only the tensors that the
// model computes with, under transformers' current names. `dtype` is f32, bf16 or f16.
// Throws Error(bad_config) if a value does not fit that type.
void write_merged_weights(const fs::path& path, const SavedModel& saved, DType dtype);

}  // namespace hone::trainer
