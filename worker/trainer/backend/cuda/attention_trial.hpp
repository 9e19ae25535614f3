#pragma once

#include "worker/trainer/backend/cuda/attention_paths.hpp"

namespace hone::trainer::gpu {

// Runs each of cuDNN's plans and the plain path on a few rows, and throws Error(unsupported_hardware) if they
// differ. Some releases of cuDNN have returned wrong gradients with no error. Changes the rows that both have set.
void verify_cudnn(Context& context, const Scratch& workspace, CudnnAttention& cudnn, PlainAttention& plain);

}  // namespace hone::trainer::gpu
