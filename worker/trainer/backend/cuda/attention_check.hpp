#pragma once

#include "worker/trainer/backend/cuda/attention_paths.hpp"

namespace hone::trainer::gpu {

// Compares a fast path with the plain one on the device, on the longest rows that the workload would give it. Some
// releases of cuDNN have returned wrong gradients with no error, and a compiler or a GPU may do the same to hone's own
// kernels. It changes the rows that both paths have set.
struct AttentionCheck {
  Context& context;
  const Scratch& workspace;
  PlainAttention& plain;
  const Workload& workload;
  Tensor scratch;  // It allocates its matrices when they do not fit here.

  // These throw Error(unsupported_hardware) saying what differs.
  void require_sound(CudnnAttention& cudnn) const;
  void require_sound(FlashAttention& flash, const AttentionShape& shape) const;
};

}  // namespace hone::trainer::gpu
