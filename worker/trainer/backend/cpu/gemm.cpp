#include "worker/trainer/backend/cpu/gemm.hpp"

#include <dnnl.h>
#include <fmt/format.h>
#include <omp.h>

#include <algorithm>
#include <limits>
#include <new>
#include <utility>

#include "common/error.hpp"
#include "worker/trainer/backend/cpu/parallel.hpp"

namespace hone::trainer::cpu {
namespace {

struct TileSize {
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t depth = 0;
};

// oneDNN packs both operands again for each call, so large tiles are the fastest, and it cuts the depth better itself.
constexpr TileSize usual_tile_max{512, 1536, int64_t{1} << 40};
// With few rows, as in the gradient of LoRA's A, the packed operand is hardly reused and must stay in the core's cache.
constexpr TileSize thin_tile_max{512, 288, 192};
constexpr int64_t thin_rows_max = 64;
constexpr TileSize tile_unit{8, 48, 8};  // Multiples of the library's kernels.
constexpr int64_t packing_cost = 24;     // Packing an element takes about as long as this many multiplications.
// Below this many multiplications, waking the other threads costs more than they save.
constexpr int64_t parallel_products_min = int64_t{1} << 20;

// The size of each of so many equal parts, in whole units.
int64_t even_part(int64_t size, int64_t parts, int64_t unit) { return divide_up(divide_up(size, parts), unit) * unit; }

// The tiles with which the thread that gets the most is done soonest.
TileSize choose_tile(int64_t rows, int64_t cols, int64_t depth, int64_t threads) {
  const TileSize most = rows <= thin_rows_max ? thin_tile_max : usual_tile_max;
  TileSize best;
  int64_t least_cost = std::numeric_limits<int64_t>::max();
  for (int64_t down = divide_up(rows, most.rows), last_down = down + threads; down < last_down; ++down) {
    for (int64_t across = divide_up(cols, most.cols), last = across + threads; across < last; ++across) {
      const TileSize tile{even_part(rows, down, tile_unit.rows), even_part(cols, across, tile_unit.cols),
                          even_part(depth, divide_up(depth, most.depth), tile_unit.depth)};
      const int64_t rounds = divide_up(divide_up(rows, tile.rows) * divide_up(cols, tile.cols), threads);
      const int64_t cost = rounds * (tile.rows * tile.cols + packing_cost * (tile.rows + tile.cols));
      if (cost < std::exchange(least_cost, std::min(cost, least_cost))) best = tile;
      if (down * across >= 4 * threads) break;  // By then the rounds are even enough.
    }
  }
  return best;
}

Operand part_of(const Operand& operand, int64_t row, int64_t rows, int64_t col, int64_t cols) {
  if (operand.transposed) return {operand.tensor.row_range(col, cols).col_range(row, rows), true};
  return {operand.tensor.row_range(row, rows).col_range(col, cols)};
}

}  // namespace

// Which thread takes which tile changes no bits.
void parallel_gemm(float alpha, const Operand& a, const Operand& b, float beta, const Tensor& out) {
  const int64_t inner = a.transposed ? a.tensor.rows : a.tensor.cols;
  if (out.size() * inner < parallel_products_min) return gemm(alpha, a, b, beta, out);

  const TileSize size = choose_tile(out.rows, out.cols, inner, omp_get_max_threads());
  const int64_t down = divide_up(out.rows, size.rows);
  parallel_tasks(down * divide_up(out.cols, size.cols), [&](int64_t task) {
    const int64_t row = task % down * size.rows;
    const int64_t col = task / down * size.cols;
    const Tensor tile =
        out.row_range(row, std::min(size.rows, out.rows - row)).col_range(col, std::min(size.cols, out.cols - col));
    for (int64_t k = 0; k < inner; k += size.depth) {
      const int64_t count = std::min(size.depth, inner - k);
      gemm(alpha, part_of(a, row, tile.rows, k, count), part_of(b, k, count, col, tile.cols), k == 0 ? beta : 1, tile);
    }
  });
}

void gemm(float alpha, const Operand& a, const Operand& b, float beta, const Tensor& out) {
  const int64_t inner = a.transposed ? a.tensor.rows : a.tensor.cols;
  assert(out.rows == (a.transposed ? a.tensor.cols : a.tensor.rows));
  assert(out.cols == (b.transposed ? b.tensor.rows : b.tensor.cols));
  assert(inner == (b.transposed ? b.tensor.cols : b.tensor.rows));
  const dnnl_status_t status = dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', out.rows, out.cols, inner,
                                          alpha, a.tensor.row<float>(0), a.tensor.stride, b.tensor.row<float>(0),
                                          b.tensor.stride, beta, out.row<float>(0), out.stride);
  if (status == dnnl_out_of_memory) throw std::bad_alloc();
  if (status != dnnl_success) {
    throw Error(FailureClass::software_bug,
                fmt::format("oneDNN refused a {} x {} x {} product with status {}", out.rows, out.cols, inner,
                            static_cast<int>(status)),
                "report this to hone's maintainers");
  }
}

std::string gemm_version() {
  const dnnl_version_t* version = dnnl_version();
  return fmt::format("{}.{}.{}", version->major, version->minor, version->patch);
}

std::string gemm_identity() {
  return fmt::format("oneDNN {}, instruction set {:#x}", gemm_version(),
                     static_cast<unsigned>(dnnl_get_effective_cpu_isa()));
}

}  // namespace hone::trainer::cpu
