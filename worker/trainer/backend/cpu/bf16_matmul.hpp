#pragma once

// Matmuls of bf16 operands, with sums in f32 and a result in bf16 or f32.
//
// They are hone's own and not oneDNN's, which generates code for each new number of tokens, and is at its best only
// with a packed copy of the weights for each direction. Here both operands are packed on each call, a cache-sized block
// at a time, so frozen weights are held once and serve both the forward and the backward pass.

#include "worker/trainer/backend/ops.hpp"

namespace hone::trainer::cpu {

// On the caller's thread.
void bf16_matmul(const Matmul& op);
// On every thread.
void parallel_bf16_matmul(const Matmul& op);

}  // namespace hone::trainer::cpu
