#pragma once

#include <string>

#include "worker/trainer/backend/cpu/tiling.hpp"

namespace hone::trainer::cpu {

// out = alpha * a b + beta * out. Inside a parallel loop it stays on the caller's thread. Either all three are f32, or
// a and b are bf16, out is bf16 or f32, and beta is 0 or 1.
void gemm(float alpha, const Operand& a, const Operand& b, float beta, const Tensor& out);

// The same in tiles, on every thread.
void parallel_gemm(float alpha, const Operand& a, const Operand& b, float beta, const Tensor& out);

// The library behind gemm in f32, its version and the instruction set that it chose.
std::string gemm_identity();
std::string gemm_version();

}  // namespace hone::trainer::cpu
