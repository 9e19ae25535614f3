#pragma once

#include <string>

#include "worker/trainer/backend/tensor.hpp"

namespace hone::trainer::cpu {

struct Operand {
  Tensor tensor;
  bool transposed = false;
};

// out = alpha * a b + beta * out, as one call of the library. Inside a parallel loop it stays on the caller's thread.
void gemm(float alpha, const Operand& a, const Operand& b, float beta, const Tensor& out);

// The same in tiles, on every thread.
void parallel_gemm(float alpha, const Operand& a, const Operand& b, float beta, const Tensor& out);

// The library behind gemm, its version and the instruction set that it chose.
std::string gemm_identity();
std::string gemm_version();

}  // namespace hone::trainer::cpu
