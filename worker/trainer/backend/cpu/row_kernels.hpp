#pragma once

#include <cstdint>

#include "worker/trainer/backend/ops.hpp"

namespace hone::trainer::cpu {

// out = factor * x * factors / divisors + bias + addend, without those that are null.
struct Scaling {
  float factor = 1;
  const float* factors = nullptr;
  const float* divisors = nullptr;
  const float* bias = nullptr;
  const float* addend = nullptr;
};

// Vectorised work on one run of n floats, built for several instruction sets. ops.hpp says what each computes.
struct RowKernels {
  const char* instruction_set;

  // From and to bf16, which rounds to nearest even.
  void (*widen)(const uint16_t* from, float* to, int64_t n);
  void (*narrow)(const float* from, uint16_t* to, int64_t n);
  // to = scale * the first n values of a block of quantised codes.
  void (*decode)(DType format, const uint8_t* codes, float scale, float* to, int64_t n);

  // x = gain * softmax(x). Returns the log of the denominator.
  float (*softmax)(float* x, int64_t n, float gain);
  // Turns scores into the probabilities that softmax gave, and the probabilities' gradients into the scores'.
  void (*softmax_backward)(float* scores, float* gradients, int64_t n, float log_sum, float mean_gradient);
  float (*dot)(const float* a, const float* b, int64_t n);
  void (*add)(float* to, const float* x, int64_t n);
  void (*add_products)(float* to, const float* x, const float* y, int64_t n);
  double (*sum)(const float* x, int64_t n, bool squares);
  void (*scale)(const Scaling& scaling, const float* x, float* out, int64_t n);
  // x[i] -= slope * |i - own|
  void (*subtract_distances)(float* x, int64_t n, float slope, int64_t own);

  void (*norm_forward)(const Norm& norm, const float* x, float* y);
  void (*norm_backward)(const Norm& norm, const float* x, const float* dy, float* dx, bool accumulate);
  // Turns the pairs (x[i], x[half + i]); a direction of -1 turns them back.
  void (*rotate)(float* x, const float* angles, int64_t half, float direction);
  // The same for the pairs (x[2i], x[2i + 1]).
  void (*rotate_neighbours)(float* x, const float* angles, int64_t half, float direction);

  // When gated, x and dx hold 2n floats.
  void (*activation_forward)(ActivationKind kind, bool gated, const float* x, float* y, int64_t n);
  void (*activation_backward)(ActivationKind kind, bool gated, const float* x, const float* dy, float* dx,
                              float* y_or_null, int64_t n);
  void (*dropout)(const float* x, float* out, int64_t n, uint32_t row_key, float rate, bool accumulate);
  // The step for n of the parameters, whose gradients are multiplied by `clip`.
  void (*adamw)(const AdamW& op, float clip, int64_t first, int64_t n);
};

// The best that this processor runs.
const RowKernels& row_kernels();

}  // namespace hone::trainer::cpu
