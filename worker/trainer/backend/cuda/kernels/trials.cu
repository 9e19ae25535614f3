// What timing or checking a kernel needs: operands that are not zero, and ways to compare two results on the device.

#include "worker/trainer/backend/cuda/kernels/device.cuh"
#include "worker/trainer/backend/dropout.hpp"

namespace hone::trainer::gpu {
namespace {

__global__ void __launch_bounds__(block_threads) noise_kernel(Tensor to, uint32_t seed, float size, float center) {
  if (grid_thread_index() >= to.rows * to.cols) return;
  const int64_t row = grid_thread_index() / to.cols;
  const int64_t col = grid_thread_index() % to.cols;
  const uint32_t bits = scramble(static_cast<uint32_t>(grid_thread_index()) ^ scramble(seed));
  const float value = center + size * (static_cast<float>(bits >> 8) * 0x1p-23F - 1);
  if (is_fp8(to.dtype)) *at<uint8_t>(to, row, col) = fp8_code(to.dtype, value);
  if (to.dtype == DType::bf16) store<1>(at<Bf16>(to, row, col), {value});
  if (to.dtype == DType::f16) store<1>(at<Half>(to, row, col), {value});
  if (to.dtype == DType::f32) store<1>(at<float>(to, row, col), {value});
}

__global__ void __launch_bounds__(block_threads) hash_kernel(Tensor values, uint32_t* hashes) {
  uint32_t hash = 0;
  for (int64_t i = grid_thread_index(); i < values.rows * values.cols; i += hash_words)
    hash = scramble(hash + bits_of(load_any<1>(values, i / values.cols, i % values.cols)[0]));
  hashes[grid_thread_index()] = hash;
}

// A warp for each cell.
__global__ void __launch_bounds__(warp_size)
    difference_kernel(Tensor got, Tensor expected, int cell_cols, CellDifference* differences) {
  const int64_t first_row = int64_t{blockIdx.x} * cell_rows;
  const int count = static_cast<int>(std::min(got.rows - first_row, int64_t{cell_rows})) * cell_cols;
  float error = 0;
  float size = 0;
  for (int i = thread_index(); i < count; i += warp_size) {
    const int64_t row = first_row + i / cell_cols;
    const int64_t col = int64_t{blockIdx.y} * cell_cols + i % cell_cols;
    const float wanted = load_any<1>(expected, row, col)[0];
    const float excess = load_any<1>(got, row, col)[0] - wanted;
    error += excess * excess;
    size += wanted * wanted;
  }
  const CellDifference sums{team_reduce(error, warp_size, Add{}), team_reduce(size, warp_size, Add{})};
  if (thread_index() == 0) differences[int64_t{blockIdx.x} * gridDim.y + blockIdx.y] = sums;
}

}  // namespace

void enqueue_differences(cudaStream_t stream, const Tensor& got, const Tensor& expected, int64_t cell_cols,
                         CellDifference* differences) {
  launch(stream, difference_kernel, grid_of(divide_up(got.rows, cell_rows), got.cols / cell_cols), warp_size, got,
         expected, static_cast<int>(cell_cols), differences);
}

void enqueue_noise(cudaStream_t stream, const Tensor& to, uint32_t seed, float size, float center) {
  launch(stream, noise_kernel, grid_of(divide_up(to.size(), block_threads)), block_threads, to, seed, size, center);
}

void enqueue_hash(cudaStream_t stream, const Tensor& values, uint32_t* hashes) {
  launch(stream, hash_kernel, grid_of(hash_words / block_threads), block_threads, values, hashes);
}

}  // namespace hone::trainer::gpu
