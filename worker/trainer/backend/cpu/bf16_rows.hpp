#pragma once

// The row kernels that take most of a bf16 step beside the matmuls, for processors with AVX512-BF16. They read and
// write bf16 directly, so memory and arithmetic overlap, and their exponential is only as exact as a bf16 result can
// show. Their reference is the f32 kernel of the same name in row_kernels.hpp.

#include <cstdint>

#include "worker/trainer/backend/ops.hpp"

namespace hone::trainer::cpu {

struct Bf16RowKernels {
  // to = gain * softmax(x), unless the gain is 0. Each returns the log of the denominator. `to` may be x.
  float (*softmax_of_floats)(const float* x, int64_t n, float gain, uint16_t* to);
  float (*softmax)(const uint16_t* x, int64_t n, float gain, uint16_t* to);
  void (*softmax_backward)(const float* scores, const float* gradients, int64_t n, float log_sum, float mean_gradient,
                           uint16_t* probabilities, uint16_t* d_scores);
  float (*dot)(const uint16_t* a, const uint16_t* b, int64_t n);
  // Only for the kinds that is_sigmoid_gate accepts.
  void (*activation_forward)(ActivationKind kind, bool gated, const uint16_t* x, uint16_t* y, int64_t n);
  void (*activation_backward)(ActivationKind kind, bool gated, const uint16_t* x, const uint16_t* dy, uint16_t* dx,
                              uint16_t* y_or_null, int64_t n);
};

// Whether the activation is x * sigmoid(a x + b x^3).
constexpr bool is_sigmoid_gate(ActivationKind kind) {
  return kind == ActivationKind::silu || kind == ActivationKind::gelu_tanh;
}

// The caller must know that the processor has AVX512-BF16.
const Bf16RowKernels* avx512_bf16_rows();

}  // namespace hone::trainer::cpu
