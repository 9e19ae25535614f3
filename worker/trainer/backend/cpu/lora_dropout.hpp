#pragma once

// LoRA's matmuls with the dropout masks inside, for f32 and bf16. They are plain loops that sum in double, as the
// reference for the GPU's kernels. A run on the CPU masks its inputs separately and multiplies them with oneDNN.

#include "worker/trainer/backend/ops.hpp"

namespace hone::trainer::cpu {

void multiply_masked(const LoraDropoutForward& op);
void multiply_masked(const LoraDropoutInputGradient& op);
void multiply_masked(const LoraDropoutWeightGradient& op);

}  // namespace hone::trainer::cpu
