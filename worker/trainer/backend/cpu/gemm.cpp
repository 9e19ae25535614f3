#include "worker/trainer/backend/cpu/gemm.hpp"

#include <dnnl.h>
#include <fmt/format.h>
#include <omp.h>

#include <algorithm>
#include <new>

#include "common/error.hpp"
#include "worker/trainer/backend/cpu/parallel.hpp"

namespace hone::trainer::cpu {
namespace {

// A tile's operands stay in a core's own cache at these sizes; the widths are multiples of oneDNN's kernels'.
constexpr int64_t tile_rows_max = 512;
constexpr int64_t tile_cols_max = 288;
constexpr int64_t tile_depth_max = 192;
constexpr int64_t tile_rows_min = 64;
constexpr int64_t tile_cols_unit = 48;
constexpr int64_t tiles_per_thread = 2;
// Below this many multiplications, waking the other threads costs more than they save.
constexpr int64_t parallel_products_min = int64_t{1} << 20;

int64_t divide_up(int64_t size, int64_t parts) { return (size + parts - 1) / parts; }

// The size of each of the fewest equal parts that are no larger than `most`, in whole units.
int64_t even_part(int64_t size, int64_t most, int64_t unit) {
  return divide_up(divide_up(size, divide_up(size, most)), unit) * unit;
}

Operand part_of(const Operand& operand, int64_t row, int64_t rows, int64_t col, int64_t cols) {
  if (operand.transposed) return {operand.tensor.row_range(col, cols).col_range(row, rows), true};
  return {operand.tensor.row_range(row, rows).col_range(col, cols)};
}

}  // namespace

// oneDNN's own threading gives each thread one fixed share, so all wait for the slowest. Tiles that are handed out as
// threads come free keep them busy on a shared machine, and which thread takes a tile changes no bits.
void parallel_gemm(float alpha, const Operand& a, const Operand& b, float beta, const Tensor& out) {
  const int64_t inner = a.transposed ? a.tensor.rows : a.tensor.cols;
  if (out.size() * inner < parallel_products_min) return gemm(alpha, a, b, beta, out);

  const int64_t cols = even_part(out.cols, tile_cols_max, tile_cols_unit);
  const int64_t across = divide_up(out.cols, cols);
  const int64_t down_wanted = divide_up(tiles_per_thread * omp_get_max_threads(), across);
  const int64_t rows =
      even_part(out.rows, std::clamp(divide_up(out.rows, down_wanted), tile_rows_min, tile_rows_max), 8);
  const int64_t down = divide_up(out.rows, rows);
  const int64_t depth = even_part(inner, tile_depth_max, 8);
  parallel_tasks(down * across, [&](int64_t task) {
    const int64_t row = task % down * rows;
    const int64_t col = task / down * cols;
    const Tensor tile = part_of({out}, row, std::min(rows, out.rows - row), col, std::min(cols, out.cols - col)).tensor;
    for (int64_t k = 0; k < inner; k += depth) {
      const int64_t count = std::min(depth, inner - k);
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

std::string gemm_identity() {
  const dnnl_version_t* version = dnnl_version();
  return fmt::format("oneDNN {}.{}.{}, instruction set {:#x}", version->major, version->minor, version->patch,
                     static_cast<unsigned>(dnnl_get_effective_cpu_isa()));
}

}  // namespace hone::trainer::cpu
