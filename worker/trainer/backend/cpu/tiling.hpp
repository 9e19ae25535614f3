#pragma once

// Cuts a matmul into tiles that fit a core's cache and keep every thread busy.

#include <cstdint>

#include "worker/trainer/backend/tensor.hpp"

namespace hone::trainer::cpu {

struct Operand {
  Tensor tensor;
  bool transposed = false;

  // The rows and columns are those that it has after the transposition.
  Operand part(int64_t row, int64_t rows, int64_t col, int64_t cols) const {
    if (transposed) return {tensor.row_range(col, cols).col_range(row, rows), true};
    return {tensor.row_range(row, rows).col_range(col, cols)};
  }
};

struct TileSize {
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t depth = 0;
};

struct TileRules {
  TileSize most;
  TileSize unit;             // A tile is a multiple of this.
  int64_t packing_cost = 0;  // Packing an element takes about as long as this many multiplications.
};

// The tiles with which the thread that gets the most is done soonest.
TileSize choose_tile(const TileSize& whole, const TileRules& rules, int64_t threads);

}  // namespace hone::trainer::cpu
