#include "worker/trainer/backend/cpu/tiling.hpp"

#include <algorithm>
#include <limits>
#include <utility>

namespace hone::trainer::cpu {
namespace {

// The size of each of so many equal parts, in whole units.
int64_t even_part(int64_t size, int64_t parts, int64_t unit) { return round_up(divide_up(size, parts), unit); }

}  // namespace

TileSize choose_tile(const TileSize& whole, const TileRules& rules, int64_t threads) {
  const auto [rows, cols, depth] = whole;
  const auto& [most, unit, packing_cost] = rules;
  TileSize best;
  int64_t least_cost = std::numeric_limits<int64_t>::max();
  for (int64_t down = divide_up(rows, most.rows), last_down = down + threads; down < last_down; ++down) {
    for (int64_t across = divide_up(cols, most.cols), last = across + threads; across < last; ++across) {
      const TileSize tile{even_part(rows, down, unit.rows), even_part(cols, across, unit.cols),
                          even_part(depth, divide_up(depth, most.depth), unit.depth)};
      const int64_t rounds = divide_up(divide_up(rows, tile.rows) * divide_up(cols, tile.cols), threads);
      const int64_t cost = rounds * (tile.rows * tile.cols + packing_cost * (tile.rows + tile.cols));
      if (cost < std::exchange(least_cost, std::min(cost, least_cost))) best = tile;
      if (down * across >= 4 * threads) break;  // By then the rounds are even enough.
    }
  }
  return best;
}

}  // namespace hone::trainer::cpu
