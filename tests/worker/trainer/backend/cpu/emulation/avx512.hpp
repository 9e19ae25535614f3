#pragma once

// Models of the AVX-512 intrinsics that the bf16 kernels use, written lane by lane from the operations in Intel's
// manual. A masked lane's memory is never touched, and an aligned access that is not aligned aborts.

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

// NOLINTBEGIN(bugprone-reserved-identifier): the names are Intel's.
using __m512 = float __attribute__((vector_size(64)));
using __m512i = uint32_t __attribute__((vector_size(64)));
using __m512bh = uint16_t __attribute__((vector_size(64)));
using __m256i = uint16_t __attribute__((vector_size(32)));
using __m256bh = int16_t __attribute__((vector_size(32)));
using __mmask16 = uint16_t;

inline constexpr int _MM_FROUND_TO_NEAREST_INT = 0;
inline constexpr int _MM_FROUND_NO_EXC = 8;
inline constexpr int _CMP_NLT_UQ = 5;

namespace hone::x86 {

inline void require(bool condition, const char* rule) {
  if (condition) return;
  std::fprintf(stderr, "A kernel broke the rule that %s\n", rule);
  std::abort();
}

template <class Vector, class Lane>
Vector from_lanes(const Lane& lane) {
  Vector result;
  for (int i = 0; i < static_cast<int>(sizeof(result) / sizeof(result[0])); ++i) result[i] = lane(i);
  return result;
}

inline bool is_set(uint32_t mask, int lane) { return (mask >> lane & 1) != 0; }

template <class Vector, class Element>
Vector masked_load(uint32_t mask, const Element* from) {
  return from_lanes<Vector>([&](int i) { return is_set(mask, i) ? from[i] : Element{}; });
}

template <class Vector, class Element>
void masked_store(Element* to, uint32_t mask, Vector values) {
  for (int i = 0; i < static_cast<int>(sizeof(Vector) / sizeof(Element)); ++i) {
    if (is_set(mask, i)) to[i] = values[i];
  }
}

template <class Vector>
Vector aligned_load(const void* from) {
  require(reinterpret_cast<uintptr_t>(from) % 64 == 0, "an aligned load is aligned");
  Vector result;
  std::memcpy(&result, from, sizeof(result));
  return result;
}

template <class Vector>
void aligned_store(void* to, Vector values) {
  require(reinterpret_cast<uintptr_t>(to) % 64 == 0, "an aligned store is aligned");
  std::memcpy(to, &values, sizeof(values));
}

// Within each 128 bits, takes runs of `run` words from a and b by turns, starting at word `first`.
inline __m512i interleave(__m512i a, __m512i b, int run, int first) {
  return from_lanes<__m512i>([&](int i) {
    const int from = i / 4 * 4 + first + (run == 1 ? i % 4 / 2 : i % 2);
    return i / run % 2 == 0 ? a[from] : b[from];
  });
}

// Rounds to nearest even, and takes a denormal number for zero.
inline uint16_t round_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (std::isnan(value)) return bits >> 16 | 0x40;
  if ((bits & 0x7f800000) == 0) return bits >> 16 & 0x8000;
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline float low_half(uint32_t pair) { return std::bit_cast<float>(pair << 16); }
inline float high_half(uint32_t pair) { return std::bit_cast<float>(pair & 0xffff0000); }

// If either is NaN, the instructions return the second.
inline float larger(float a, float b) { return a > b ? a : b; }
inline float smaller(float a, float b) { return a < b ? a : b; }

template <class Combine>
float reduce(__m512 values, const Combine& combine) {
  for (int half = 8; half > 0; half /= 2) {
    for (int i = 0; i < half; ++i) values[i] = combine(values[i + half], values[i]);
  }
  return values[0];
}

}  // namespace hone::x86

inline __m512 _mm512_setzero_ps() { return __m512{}; }
inline __m512i _mm512_setzero_si512() { return __m512i{}; }
inline __m256i _mm256_setzero_si256() { return __m256i{}; }
inline __m512i _mm512_set1_epi32(int value) { return __m512i{} + static_cast<uint32_t>(value); }
inline __m512 _mm512_castsi512_ps(__m512i a) { return reinterpret_cast<__m512>(a); }

inline __m512 _mm512_set1_ps(float value) {
  return hone::x86::from_lanes<__m512>([&](int /*lane*/) { return value; });
}

inline __m512 _mm512_load_ps(const void* from) { return hone::x86::aligned_load<__m512>(from); }
inline __m512i _mm512_load_si512(const void* from) { return hone::x86::aligned_load<__m512i>(from); }
inline void _mm512_store_ps(void* to, __m512 a) { hone::x86::aligned_store(to, a); }
inline void _mm512_store_si512(void* to, __m512i a) { hone::x86::aligned_store(to, a); }

inline __m512 _mm512_maskz_loadu_ps(__mmask16 mask, const float* from) {
  return hone::x86::masked_load<__m512>(mask, from);
}

inline __m256i _mm256_maskz_loadu_epi16(__mmask16 mask, const uint16_t* from) {
  return hone::x86::masked_load<__m256i>(mask, from);
}

inline __m512i _mm512_maskz_loadu_epi16(uint32_t mask, const uint16_t* from) {
  return reinterpret_cast<__m512i>(hone::x86::masked_load<__m512bh>(mask, from));
}

inline void _mm512_mask_storeu_ps(float* to, __mmask16 mask, __m512 a) { hone::x86::masked_store(to, mask, a); }
inline void _mm256_mask_storeu_epi16(uint16_t* to, __mmask16 mask, __m256i a) { hone::x86::masked_store(to, mask, a); }

inline void _mm512_mask_storeu_epi16(uint16_t* to, uint32_t mask, __m512i a) {
  hone::x86::masked_store(to, mask, reinterpret_cast<__m512bh>(a));
}

inline __m512i _mm512_or_si512(__m512i a, __m512i b) { return a | b; }
inline __m512i _mm512_slli_epi32(__m512i a, int count) { return a << count; }
inline __m512i _mm512_cvtepu16_epi32(__m256i a) { return __builtin_convertvector(a, __m512i); }
inline __m512i _mm512_unpacklo_epi32(__m512i a, __m512i b) { return hone::x86::interleave(a, b, 1, 0); }
inline __m512i _mm512_unpackhi_epi32(__m512i a, __m512i b) { return hone::x86::interleave(a, b, 1, 2); }
inline __m512i _mm512_unpacklo_epi64(__m512i a, __m512i b) { return hone::x86::interleave(a, b, 2, 0); }
inline __m512i _mm512_unpackhi_epi64(__m512i a, __m512i b) { return hone::x86::interleave(a, b, 2, 2); }

inline __m512i _mm512_shuffle_i32x4(__m512i a, __m512i b, int selectors) {
  return hone::x86::from_lanes<__m512i>([&](int i) {
    const int from = (selectors >> (i / 4 * 2) & 3) * 4 + i % 4;
    return i < 8 ? a[from] : b[from];
  });
}

inline __m512 _mm512_add_ps(__m512 a, __m512 b) { return a + b; }

inline __m512 _mm512_fmadd_ps(__m512 a, __m512 b, __m512 c) {
  return hone::x86::from_lanes<__m512>([&](int i) { return std::fma(a[i], b[i], c[i]); });
}

inline __m512 _mm512_fnmadd_ps(__m512 a, __m512 b, __m512 c) { return _mm512_fmadd_ps(-a, b, c); }

inline __m512 _mm512_max_ps(__m512 a, __m512 b) {
  return hone::x86::from_lanes<__m512>([&](int i) { return hone::x86::larger(a[i], b[i]); });
}

inline __m512 _mm512_min_ps(__m512 a, __m512 b) {
  return hone::x86::from_lanes<__m512>([&](int i) { return hone::x86::smaller(a[i], b[i]); });
}

inline __m512 _mm512_mask_max_ps(__m512 kept, __mmask16 mask, __m512 a, __m512 b) {
  return hone::x86::from_lanes<__m512>(
      [&](int i) { return hone::x86::is_set(mask, i) ? hone::x86::larger(a[i], b[i]) : kept[i]; });
}

inline __m512 _mm512_maskz_mov_ps(__mmask16 mask, __m512 a) {
  return hone::x86::from_lanes<__m512>([&](int i) { return hone::x86::is_set(mask, i) ? a[i] : 0.0F; });
}

inline __mmask16 _mm512_mask_cmp_ps_mask(__mmask16 mask, __m512 a, __m512 b, int predicate) {
  hone::x86::require(predicate == _CMP_NLT_UQ, "a comparison is one that has a model");
  for (int i = 0; i < 16; ++i) mask &= a[i] < b[i] ? ~(1U << i) : ~0U;
  return mask;
}

inline float _mm512_reduce_max_ps(__m512 a) { return hone::x86::reduce(a, hone::x86::larger); }

inline float _mm512_reduce_add_ps(__m512 a) {
  return hone::x86::reduce(a, [](float x, float y) { return x + y; });
}

inline __m512 _mm512_roundscale_ps(__m512 a, int mode) {
  hone::x86::require(mode == _MM_FROUND_NO_EXC, "a rounding is one that has a model");
  return hone::x86::from_lanes<__m512>([&](int i) { return std::nearbyint(a[i]); });
}

inline __m512 _mm512_scalef_ps(__m512 a, __m512 b) {
  return hone::x86::from_lanes<__m512>([&](int i) { return a[i] * std::exp2(std::floor(b[i])); });
}

// The manual promises only a relative error below 2^-14, so the model is that far off.
inline __m512 _mm512_rcp14_ps(__m512 a) { return (1 - 0x1p-14F) / a; }

inline __m256bh _mm512_cvtneps_pbh(__m512 a) {
  return reinterpret_cast<__m256bh>(
      hone::x86::from_lanes<__m256i>([&](int i) { return hone::x86::round_to_bf16(a[i]); }));
}

inline __m512bh _mm512_cvtne2ps_pbh(__m512 high, __m512 low) {
  return hone::x86::from_lanes<__m512bh>(
      [&](int i) { return hone::x86::round_to_bf16(i < 16 ? low[i] : high[i - 16]); });
}

// A product of two bf16 values is exact in f32, so it needs no fused multiply-add.
inline __m512 _mm512_dpbf16_ps(__m512 sums, __m512bh a, __m512bh b) {
  const auto high = [](__m512bh pairs) { return _mm512_castsi512_ps(reinterpret_cast<__m512i>(pairs) & 0xffff0000); };
  const auto low = [](__m512bh pairs) { return _mm512_castsi512_ps(reinterpret_cast<__m512i>(pairs) << 16); };
  return sums + high(a) * high(b) + low(a) * low(b);
}
// NOLINTEND(bugprone-reserved-identifier)
