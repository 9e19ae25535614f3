#include "worker/trainer/backend/cpu/row_kernels.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "worker/trainer/backend/dropout.hpp"
#include "worker/trainer/backend/quantization.hpp"
#include "worker/trainer/tensors/half.hpp"

// Processors without AVX2 get the scalar build: they are too slow to train on either way.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/trainer/backend/cpu/row_kernels.cpp"
// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <hwy/contrib/math/math-inl.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace hone::trainer::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<float>;
using Floats = hn::Vec<Tag>;
using Spill = std::array<float, hn::MaxLanes(Tag())>;

HWY_INLINE Floats all(float value) { return hn::Set(Tag(), value); }
HWY_INLINE float total(Floats v) { return hn::GetLane(hn::SumOfLanes(Tag(), v)); }

// Whether a masked load or store leaves the memory of its other lanes alone.
constexpr bool masks_are_safe = HWY_MEM_OPS_MIGHT_FAULT == 0;

// One vector's worth of a run. Only the last is `partial`; its spare lanes load as `fill`.
template <bool partial>
struct Slice {
  int64_t at;
  int64_t count;

  HWY_INLINE auto mask() const { return hn::FirstN(Tag(), count); }

  HWY_INLINE Floats load(const float* run, float fill = 0) const {
    if constexpr (!partial) return hn::LoadU(Tag(), run + at);
    if constexpr (masks_are_safe) return hn::IfThenElse(mask(), hn::MaskedLoad(mask(), Tag(), run + at), all(fill));
    Spill spill;
    spill.fill(fill);
    std::copy_n(run + at, count, spill.data());
    return hn::LoadU(Tag(), spill.data());
  }

  HWY_INLINE void store(Floats v, float* run) const {
    if constexpr (!partial) return hn::StoreU(v, Tag(), run + at);
    if constexpr (masks_are_safe) return hn::BlendedStore(v, mask(), Tag(), run + at);
    Spill spill;
    hn::StoreU(v, Tag(), spill.data());
    std::copy_n(spill.data(), count, run + at);
  }
};

template <class Body>
HWY_INLINE void for_slices(int64_t n, const Body& body) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(Tag()));
  int64_t at = 0;
  for (; at + lanes <= n; at += lanes) body(Slice<false>{at, lanes});
  if (at < n) body(Slice<true>{at, n - at});
}

void widen(const uint16_t* from, float* to, int64_t n) {
  const hn::Rebind<uint32_t, Tag> words;
  const hn::Rebind<uint16_t, Tag> halves;
  const auto lanes = static_cast<int64_t>(hn::Lanes(Tag()));
  int64_t at = 0;
  for (; at + lanes <= n; at += lanes) {
    const auto bits = hn::ShiftLeft<16>(hn::PromoteTo(words, hn::LoadU(halves, from + at)));
    hn::StoreU(hn::BitCast(Tag(), bits), Tag(), to + at);
  }
  for (; at < n; ++at) to[at] = from_bf16(from[at]);
}

// As to_bf16. Highway's own conversion truncates in the releases that distributions ship.
void narrow(const float* from, uint16_t* to, int64_t n) {
  const hn::Rebind<uint32_t, Tag> words;
  const hn::Rebind<int32_t, Tag> integers;
  const hn::Rebind<uint16_t, Tag> halves;
  const auto lanes = static_cast<int64_t>(hn::Lanes(Tag()));
  int64_t at = 0;
  for (; at + lanes <= n; at += lanes) {
    const Floats values = hn::LoadU(Tag(), from + at);
    const Floats numbers = hn::IfThenElse(hn::Eq(values, values), values, all(from_bf16(0x7fc0)));
    const auto bits = hn::BitCast(words, numbers);
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
    const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(bits, hn::Set(words, 0x7fff)), odd));
    hn::StoreU(hn::DemoteTo(halves, hn::BitCast(integers, rounded)), halves, to + at);
  }
  for (; at < n; ++at) to[at] = to_bf16(from[at]);
}

// The compiler vectorises each loop for each target, which keeps the formats' one definition in use.
template <DType format>
void decode_as(const uint8_t* codes, float scale, float* to, int64_t n) {
  constexpr int values_each = format == DType::nf4_pair ? 2 : 1;
  const int whole_bytes = static_cast<int>(n) / values_each;
#pragma omp simd
  for (int byte = 0; byte < whole_bytes; ++byte) {
    to[values_each * int64_t{byte}] = decode(format, codes + byte, 0) * scale;
    if constexpr (values_each == 2) to[2 * int64_t{byte} + 1] = decode(format, codes + byte, 1) * scale;
  }
  if (n % values_each != 0) to[n - 1] = decode(format, codes + whole_bytes, 0) * scale;
}

void decode_block(DType format, const uint8_t* codes, float scale, float* to, int64_t n) {
  if (format == DType::nf4_pair) return decode_as<DType::nf4_pair>(codes, scale, to, n);
  if (format == DType::i8) return decode_as<DType::i8>(codes, scale, to, n);
  (format == DType::e4m3 ? decode_as<DType::e4m3> : decode_as<DType::e5m2>)(codes, scale, to, n);
}

// Flushes what is too small to matter, because denormal numbers slow the products that follow many times over.
HWY_INLINE Floats exp_or_zero(Floats x) { return hn::IfThenZeroElse(hn::Lt(x, all(-50)), hn::Exp(Tag(), x)); }

float softmax(float* x, int64_t n, float gain) {
  constexpr float lowest = std::numeric_limits<float>::lowest();
  Floats peaks = all(lowest);
  for_slices(n, [&](auto s) HWY_ATTR { peaks = hn::Max(peaks, s.load(x, lowest)); });
  const Floats peak = hn::MaxOfLanes(Tag(), peaks);
  Floats sums = all(0);
  Floats invalid = all(0);
  for_slices(n, [&](auto s) HWY_ATTR {
    const Floats shifted = hn::Sub(s.load(x, -1e30F), peak);
    const Floats e = exp_or_zero(shifted);
    sums = hn::Add(sums, e);
    invalid = hn::MulAdd(shifted, all(0), invalid);  // Max and Exp may swallow a NaN, which must reach the loss.
    s.store(e, x);
  });
  const float denominator = total(hn::Add(sums, invalid));
  for_slices(n, [&](auto s) HWY_ATTR { s.store(hn::Mul(s.load(x), all(gain / denominator)), x); });
  return hn::GetLane(peak) + std::log(denominator);
}

void softmax_backward(float* scores, float* gradients, int64_t n, float log_sum, float mean_gradient) {
  for_slices(n, [&](auto s) HWY_ATTR {
    const Floats p = exp_or_zero(hn::Sub(s.load(scores, log_sum), all(log_sum)));
    s.store(p, scores);
    s.store(hn::Mul(p, hn::Sub(s.load(gradients), all(mean_gradient))), gradients);
  });
}

float dot(const float* a, const float* b, int64_t n) {
  Floats sums = all(0);
  for_slices(n, [&](auto s) HWY_ATTR { sums = hn::MulAdd(s.load(a), s.load(b), sums); });
  return total(sums);
}

void add(float* to, const float* x, int64_t n) {
  for_slices(n, [&](auto s) HWY_ATTR { s.store(hn::Add(s.load(to), s.load(x)), to); });
}

void add_products(float* to, const float* x, const float* y, int64_t n) {
  for_slices(n, [&](auto s) HWY_ATTR { s.store(hn::MulAdd(s.load(x), s.load(y), s.load(to)), to); });
}

double sum(const float* x, int64_t n, bool squares) {
  double plain = 0;
  double squared = 0;
#pragma omp simd reduction(+ : plain, squared)
  for (int64_t i = 0; i < n; ++i) {
    plain += x[i];
    squared += double{x[i]} * x[i];
  }
  return squares ? squared : plain;
}

void scale(const Scaling& scaling, const float* x, float* out, int64_t n) {
  for_slices(n, [&](auto s) HWY_ATTR {
    Floats value = hn::Mul(s.load(x), all(scaling.factor));
    if (scaling.factors != nullptr) value = hn::Mul(value, s.load(scaling.factors));
    if (scaling.divisors != nullptr) value = hn::Div(value, s.load(scaling.divisors, 1));
    if (scaling.bias != nullptr) value = hn::Add(value, s.load(scaling.bias));
    s.store(scaling.addend == nullptr ? value : hn::Add(value, s.load(scaling.addend)), out);
  });
}

void subtract_distances(float* x, int64_t n, float slope, int64_t own) {
  for_slices(n, [&](auto s) HWY_ATTR {
    const Floats distances = hn::Abs(hn::Iota(Tag(), static_cast<float>(s.at - own)));
    s.store(hn::NegMulAdd(distances, all(slope), s.load(x)), x);
  });
}

struct Moments {
  float mean = 0;
  float inverse_deviation = 0;

  template <class S>
  HWY_INLINE Floats normalised(S s, const float* x) const {
    return hn::Mul(hn::Sub(s.load(x, mean), all(mean)), all(inverse_deviation));
  }
};

Moments moments_of(const Norm& norm, const float* x) {
  const int64_t n = norm.weight.cols;
  Floats sums = all(0);
  if (norm.centered) for_slices(n, [&](auto s) HWY_ATTR { sums = hn::Add(sums, s.load(x)); });
  const float mean = total(sums) / static_cast<float>(n);
  Floats squares = all(0);
  for_slices(n, [&](auto s) HWY_ATTR {
    const Floats centered = hn::Sub(s.load(x, mean), all(mean));
    squares = hn::MulAdd(centered, centered, squares);
  });
  return {mean, 1 / std::sqrt(total(squares) / static_cast<float>(n) + norm.epsilon)};
}

template <class S>
HWY_INLINE Floats weights_of(const Norm& norm, S s) {
  return hn::Add(s.load(norm.weight.row<float>(0)), all(norm.weight_offset));
}

void norm_forward(const Norm& norm, const float* x, float* y) {
  const Moments moments = moments_of(norm, x);
  const float* bias = norm.bias.empty() ? nullptr : norm.bias.row<float>(0);
  for_slices(norm.weight.cols, [&](auto s) HWY_ATTR {
    s.store(hn::MulAdd(moments.normalised(s, x), weights_of(norm, s), bias == nullptr ? all(0) : s.load(bias)), y);
  });
}

// With g = dy * weight and u the normalised x: dx = (g - mean(g) - u * mean(g * u)) / deviation.
// RMSNorm has no mean(g) term.
void norm_backward(const Norm& norm, const float* x, const float* dy, float* dx, bool accumulate) {
  const int64_t n = norm.weight.cols;
  const Moments moments = moments_of(norm, x);
  Floats g_sums = all(0);
  Floats gu_sums = all(0);
  for_slices(n, [&](auto s) HWY_ATTR {
    const Floats g = hn::Mul(s.load(dy), weights_of(norm, s));
    g_sums = hn::Add(g_sums, g);
    gu_sums = hn::MulAdd(g, moments.normalised(s, x), gu_sums);
  });
  const Floats g_mean = all(norm.centered ? total(g_sums) / static_cast<float>(n) : 0);
  const Floats gu_mean = all(total(gu_sums) / static_cast<float>(n));
  for_slices(n, [&](auto s) HWY_ATTR {
    const Floats g = hn::MulSub(s.load(dy), weights_of(norm, s), g_mean);
    const Floats projected = hn::NegMulAdd(moments.normalised(s, x), gu_mean, g);
    s.store(hn::MulAdd(projected, all(moments.inverse_deviation), accumulate ? s.load(dx) : all(0)), dx);
  });
}

void rotate(float* x, const float* angles, int64_t half, float direction) {
  for_slices(half, [&](auto s) HWY_ATTR {
    const Floats cosine = s.load(angles);
    const Floats sine = hn::Mul(s.load(angles + half), all(direction));
    const Floats first = s.load(x);
    const Floats second = s.load(x + half);
    s.store(hn::NegMulAdd(second, sine, hn::Mul(first, cosine)), x);
    s.store(hn::MulAdd(first, sine, hn::Mul(second, cosine)), x + half);
  });
}

void rotate_neighbours(float* x, const float* angles, int64_t half, float direction) {
#pragma omp simd
  for (int64_t i = 0; i < half; ++i) {
    const float sine = angles[half + i] * direction;
    const float first = x[2 * i];
    const float second = x[2 * i + 1];
    x[2 * i] = first * angles[i] - second * sine;
    x[2 * i + 1] = second * angles[i] + first * sine;
  }
}

template <class Function>
HWY_INLINE Floats lane_by_lane(Floats x, const Function& function) {
  Spill spill{};
  hn::StoreU(x, Tag(), spill.data());
  for (float& value : spill) value = function(value);
  return hn::LoadU(Tag(), spill.data());
}

HWY_INLINE Floats sigmoid(Floats x) {
  return hn::Div(all(1), hn::Add(all(1), hn::Exp(Tag(), hn::Min(hn::Neg(x), all(50)))));
}

// Every activation but tanh is x * gate(x). Returns the gate and sets its derivative.
HWY_INLINE Floats gate_of(ActivationKind kind, Floats x, Floats& derivative) {
  if (kind == ActivationKind::relu) {
    derivative = all(0);
    return hn::IfThenElseZero(hn::Gt(x, all(0)), all(1));
  }
  const Floats square = hn::Mul(x, x);
  if (kind == ActivationKind::gelu_erf) {
    derivative = hn::Mul(all(0.39894228F), exp_or_zero(hn::Mul(square, all(-0.5F))));
    // The normal distribution's tail by Abramowitz and Stegun's 26.2.17, which is within 7.5e-8.
    const Floats t = hn::Div(all(1), hn::MulAdd(hn::Abs(x), all(0.2316419F), all(1)));
    Floats series = all(1.330274429F);
    for (const float term : {-1.821255978F, 1.781477937F, -0.356563782F, 0.319381530F})
      series = hn::MulAdd(series, t, all(term));
    const Floats tail = hn::Mul(derivative, hn::Mul(series, t));
    return hn::IfThenElse(hn::Lt(x, all(0)), tail, hn::Sub(all(1), tail));
  }
  // sigmoid(a x + b x^3): SiLU, or the tanh form of GELU, as (1 + tanh u) / 2 is sigmoid(2u).
  const float a = kind == ActivationKind::silu ? 1 : 1.59576912F;
  const float b = kind == ActivationKind::silu ? 0 : a * 0.044715F;
  const Floats gate = sigmoid(hn::Mul(x, hn::MulAdd(square, all(b), all(a))));
  derivative = hn::Mul(hn::NegMulAdd(gate, gate, gate), hn::MulAdd(square, all(3 * b), all(a)));
  return gate;
}

// Returns the activation and sets its derivative.
HWY_INLINE Floats activated(ActivationKind kind, Floats x, Floats& derivative) {
  if (kind == ActivationKind::tanh) {
    const Floats value = lane_by_lane(x, [](float lane) { return std::tanh(lane); });
    derivative = hn::NegMulAdd(value, value, all(1));
    return value;
  }
  const Floats gate = gate_of(kind, x, derivative);
  derivative = hn::MulAdd(x, derivative, gate);
  return hn::Mul(x, gate);
}

void activation_forward(ActivationKind kind, bool gated, const float* x, float* y, int64_t n) {
  for_slices(n, [&](auto s) HWY_ATTR {
    const Floats input = s.load(x);
    Floats derivative = all(0);
    const Floats value = activated(kind, input, derivative);
    s.store(gated ? hn::Mul(value, s.load(x + n)) : value, y);
  });
}

void activation_backward(ActivationKind kind, bool gated, const float* x, const float* dy, float* dx, float* y,
                         int64_t n) {
  for_slices(n, [&](auto s) HWY_ATTR {
    const Floats input = s.load(x);
    const Floats factor = gated ? s.load(x + n) : all(1);
    const Floats gradient = s.load(dy);
    Floats derivative = all(0);
    const Floats value = activated(kind, input, derivative);
    s.store(hn::Mul(hn::Mul(gradient, derivative), factor), dx);
    if (gated) s.store(hn::Mul(gradient, value), dx + n);
    if (y != nullptr) s.store(hn::Mul(value, factor), y);
  });
}

// The compiler vectorises this loop for each target, which keeps the mask's one definition in use.
void dropout(const float* x, float* out, int64_t n, uint32_t row_key, float rate, bool accumulate) {
  const uint32_t threshold = dropout_threshold(rate);
  const float gain = 1 / (1 - rate);
  if (!accumulate) std::fill_n(out, n, 0.0F);
#pragma omp simd
  for (int i = 0; i < static_cast<int>(n); ++i) {
    out[i] += x[i] * gain * static_cast<float>(static_cast<int>(dropout_keeps(row_key, i, threshold)));
  }
}

void adamw(const AdamW& op, float clip, int64_t first, int64_t n) {
  float* weights = op.weights.row<float>(0) + first;
  float* gradients = op.gradients.row<float>(0) + first;
  float* means = op.first_moments.row<float>(0) + first;
  float* squares = op.second_moments.row<float>(0) + first;
  const Floats decay = all(1 - op.learning_rate * op.weight_decay);
  const Floats step_size = all(op.learning_rate / op.correction1);
  const Floats root_correction = all(std::sqrt(op.correction2));
  for_slices(n, [&](auto s) HWY_ATTR {
    const Floats gradient = hn::Mul(s.load(gradients), all(clip));
    const Floats mean = hn::MulAdd(all(op.beta1), s.load(means), hn::Mul(all(1 - op.beta1), gradient));
    const Floats square =
        hn::MulAdd(all(op.beta2), s.load(squares), hn::Mul(hn::Mul(all(1 - op.beta2), gradient), gradient));
    const Floats divisor = hn::Add(hn::Div(hn::Sqrt(square), root_correction), all(op.epsilon));
    s.store(hn::MulSub(s.load(weights), decay, hn::Div(hn::Mul(step_size, mean), divisor)), weights);
    s.store(mean, means);
    s.store(square, squares);
    s.store(all(0), gradients);
  });
}

}  // namespace

RowKernels kernels_for_target() {
  return {hwy::TargetName(HWY_TARGET),
          widen,
          narrow,
          decode_block,
          softmax,
          softmax_backward,
          dot,
          add,
          add_products,
          sum,
          scale,
          subtract_distances,
          norm_forward,
          norm_backward,
          rotate,
          rotate_neighbours,
          activation_forward,
          activation_backward,
          dropout,
          adamw};
}

}  // namespace hone::trainer::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace hone::trainer::cpu {

HWY_EXPORT(kernels_for_target);

const RowKernels& row_kernels() {
  static const RowKernels kernels = HWY_DYNAMIC_DISPATCH(kernels_for_target)();
  return kernels;
}

}  // namespace hone::trainer::cpu
#endif
