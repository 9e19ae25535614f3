#pragma once

// hone's own kernels. Each function queues its work on `stream` and returns.

#include <cuda_runtime_api.h>

#include <cstdint>

#include "worker/trainer/backend/ops.hpp"

namespace hone::trainer::gpu {

// Whether this build holds code that the current GPU can run.
cudaError_t kernels_status();

void enqueue(cudaStream_t stream, const Copy& op);
void enqueue(cudaStream_t stream, const Gather& op);
void enqueue(cudaStream_t stream, const Scatter& op);
void enqueue(cudaStream_t stream, const Rotary& op);
void enqueue(cudaStream_t stream, const ActivationForward& op);
void enqueue(cudaStream_t stream, const ActivationBackward& op);
void enqueue(cudaStream_t stream, const Dropout& op);
void enqueue(cudaStream_t stream, const AdamW& op);

void enqueue(cudaStream_t stream, const NormForward& op);
void enqueue(cudaStream_t stream, const NormBackward& op);
void enqueue(cudaStream_t stream, const CrossEntropy& op);

inline constexpr int sum_partials_max = 1024;
// `partials` is device memory for that many floats.
void enqueue(cudaStream_t stream, const Sum& op, float* partials);

// For any shape and alignment, and slower than cuBLASLt.
void enqueue(cudaStream_t stream, const Matmul& op);

struct PackedRows {
  const int32_t* starts = nullptr;  // On the device: each row's first token, then the number of tokens.
  int count = 0;
};

// For any head size, in memory linear in the length. `deltas` is device memory shaped like log_sums.
void enqueue(cudaStream_t stream, const AttentionForward& op, PackedRows rows);
void enqueue(cudaStream_t stream, const AttentionBackward& op, PackedRows rows, float* deltas);

}  // namespace hone::trainer::gpu
