#pragma once

// Models of the AMX intrinsics that the bf16 matmul uses, written from the operations in Intel's manual. They abort
// where the processor would fault: on a thread that has not configured its tiles.

#include "tests/worker/trainer/backend/cpu/emulation/avx512.hpp"

namespace hone::x86 {

using Tile = std::array<std::array<uint32_t, 16>, 16>;

struct TileUnit {
  bool is_configured = false;
  std::array<Tile, 8> tiles{};
};

inline thread_local TileUnit tile_unit;

inline Tile& tile(int index) {
  require(tile_unit.is_configured, "a thread configures its tiles before it uses them");
  return tile_unit.tiles.at(index);
}

}  // namespace hone::x86

// NOLINTBEGIN(bugprone-reserved-identifier): the names are Intel's.
inline void _tile_loadconfig(const void* config) {
  std::array<uint8_t, 64> full_tiles{1};  // Palette 1, and then eight tiles of 16 lines of 64 bytes.
  for (int index = 0; index < 8; ++index) {
    full_tiles[16 + 2 * index] = 64;
    full_tiles[48 + index] = 16;
  }
  hone::x86::require(std::memcmp(config, full_tiles.data(), full_tiles.size()) == 0, "all tiles have their full size");
  hone::x86::tile_unit = {.is_configured = true};
}

inline void _tile_release() { hone::x86::tile_unit.is_configured = false; }
inline void _tile_zero(int index) { hone::x86::tile(index) = {}; }

inline void _tile_loadd(int index, const void* from, int64_t stride) {
  for (int64_t line = 0; auto& words : hone::x86::tile(index))
    std::memcpy(words.data(), static_cast<const std::byte*>(from) + line++ * stride, sizeof(words));
}

inline void _tile_stream_loadd(int index, const void* from, int64_t stride) { _tile_loadd(index, from, stride); }

inline void _tile_stored(int index, void* to, int64_t stride) {
  for (int64_t line = 0; const auto& words : hone::x86::tile(index))
    std::memcpy(static_cast<std::byte*>(to) + line++ * stride, words.data(), sizeof(words));
}

// The even and the odd values of the pairs have a sum each, and the two are added last.
inline void _tile_dpbf16ps(int sums_index, int a_index, int b_index) {
  using namespace hone::x86;
  const Tile& a = tile(a_index);
  const Tile& b = tile(b_index);
  for (int row = 0; row < 16; ++row) {
    std::array<float, 16> even{};
    std::array<float, 16> odd{};
    for (int pair = 0; pair < 16; ++pair) {
      for (int col = 0; col < 16; ++col) {
        even[col] += low_half(a[row][pair]) * low_half(b[pair][col]);
        odd[col] += high_half(a[row][pair]) * high_half(b[pair][col]);
      }
    }
    for (int col = 0; uint32_t& sum : tile(sums_index)[row]) {
      sum = std::bit_cast<uint32_t>(std::bit_cast<float>(sum) + (even[col] + odd[col]));
      ++col;
    }
  }
}
// NOLINTEND(bugprone-reserved-identifier)
