// The arithmetic of language.hpp's tensor cores. It takes half of the emulator's time, so it is written with vectors,
// and compiled without the alignment checks that would keep it from using them.

#include <cstring>

#include "tests/worker/trainer/backend/cuda/emulation/language.hpp"

namespace nvcuda::wmma {
namespace {

using FourFloats = float __attribute__((vector_size(16)));
using FourWords = uint32_t __attribute__((vector_size(16)));

// Widens the 16-bit values in the upper halves of four words.
template <class T>
FourFloats widen_upper(FourWords words) {
  if constexpr (std::is_same_v<T, __nv_bfloat16>) return reinterpret_cast<FourFloats>(words & 0xffff0000);
  const FourWords magnitude = (words & 0x7fff0000) >> 3;
  const auto finite = reinterpret_cast<FourWords>(reinterpret_cast<FourFloats>(magnitude) * 0x1p112F);
  const auto is_special = reinterpret_cast<FourWords>((words & 0x7c000000) == 0x7c000000);
  return reinterpret_cast<FourFloats>(finite | (is_special & 0x7f800000) | (words & 0x80000000));
}

// Eight neighbouring values, as those at the even places and those at the odd ones.
template <class T>
std::array<FourFloats, 2> widen_eight(const uint16_t* from) {
  FourWords pairs;
  std::memcpy(&pairs, from, sizeof(pairs));
  return {widen_upper<T>(pairs << 16), widen_upper<T>(pairs)};
}

}  // namespace

template <class T>
void add_row_times_rows(const uint16_t* row, const uint16_t* rows, float* sums) {
  std::array<FourFloats, 2> total{};
  for (size_t first = 0; first < 16; first += 8) {
    const auto factors = widen_eight<T>(row + first);
#pragma GCC unroll 8
    for (size_t k = 0; k < 8; ++k) {
      const auto [even, odd] = widen_eight<T>(rows + (first + k) * 8);
      total[0] += factors[k % 2][k / 2] * even;
      total[1] += factors[k % 2][k / 2] * odd;
    }
  }
#pragma GCC unroll 8
  for (size_t i = 0; i < 8; ++i) sums[i] += total[i % 2][i / 2];
}

template <class T>
void add_row_times_columns(const uint16_t* row, const uint16_t* columns, float* sums) {
  const auto first = widen_eight<T>(row);
  const auto second = widen_eight<T>(row + 8);
#pragma GCC unroll 8
  for (size_t i = 0; i < 8; ++i) {
    const auto upper = widen_eight<T>(columns + i * 16);
    const auto lower = widen_eight<T>(columns + i * 16 + 8);
    const FourFloats terms = first[0] * upper[0] + first[1] * upper[1] + second[0] * lower[0] + second[1] * lower[1];
    sums[i] += terms[0] + terms[1] + terms[2] + terms[3];
  }
}

template void add_row_times_rows<__half>(const uint16_t*, const uint16_t*, float*);
template void add_row_times_rows<__nv_bfloat16>(const uint16_t*, const uint16_t*, float*);
template void add_row_times_columns<__half>(const uint16_t*, const uint16_t*, float*);
template void add_row_times_columns<__nv_bfloat16>(const uint16_t*, const uint16_t*, float*);

}  // namespace nvcuda::wmma
