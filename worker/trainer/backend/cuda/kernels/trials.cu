// What timing a product needs: operands that are not zero, and a way to tell whether two results are the same.

#include "worker/trainer/backend/cuda/kernels/device.cuh"
#include "worker/trainer/backend/dropout.hpp"

namespace hone::trainer::gpu {
namespace {

__global__ void __launch_bounds__(block_threads) noise_kernel(Tensor to, uint32_t seed, float size) {
  if (grid_thread_index() >= to.rows * to.cols) return;
  const int64_t row = grid_thread_index() / to.cols;
  const int64_t col = grid_thread_index() % to.cols;
  const uint32_t bits = scramble(static_cast<uint32_t>(grid_thread_index()) ^ scramble(seed));
  const float value = size * (static_cast<float>(bits >> 8) * 0x1p-23F - 1);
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

}  // namespace

void enqueue_noise(cudaStream_t stream, const Tensor& to, uint32_t seed, float size) {
  launch(stream, noise_kernel, grid_of(divide_up(to.size(), block_threads)), block_threads, to, seed, size);
}

void enqueue_hash(cudaStream_t stream, const Tensor& values, uint32_t* hashes) {
  launch(stream, hash_kernel, grid_of(hash_words / block_threads), block_threads, values, hashes);
}

}  // namespace hone::trainer::gpu
