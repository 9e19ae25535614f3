#pragma once

// What the kernels share: launching, addressing, vector access and reductions.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cfloat>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <type_traits>

#include "worker/trainer/backend/cuda/kernels/kernels.hpp"
#include "worker/trainer/backend/cuda/sizes.hpp"
#include "worker/trainer/backend/cuda/status.hpp"
#include "worker/trainer/backend/quantization.hpp"

namespace hone::trainer::gpu {

using Bf16 = __nv_bfloat16;
using Half = __half;

// Calls `body` with a value of the C++ type for f32, bf16 or f16.
template <class Body>
void with_type(DType dtype, const Body& body) {
  if (dtype == DType::bf16) return body(Bf16());
  return dtype == DType::f16 ? body(Half()) : body(0.0F);
}

inline constexpr int warp_size = 32;
inline constexpr int block_threads = 256;
inline constexpr int block_threads_max = 1024;
// Elements that a thread moves at once when its operands allow: 16 bytes of bf16.
inline constexpr int vector_width = 8;

inline dim3 grid_of(int64_t x, int64_t y = 1, int64_t z = 1) {
  return {static_cast<unsigned>(x), static_cast<unsigned>(y), static_cast<unsigned>(z)};
}

// The threads for `count` elements when each takes about `per_thread`.
inline int team_for(int64_t count, int64_t per_thread, int least, int most) {
  const auto wanted = static_cast<uint64_t>(std::clamp<int64_t>(divide_up(count, per_thread), least, most));
  return static_cast<int>(std::bit_ceil(wanted));
}

// With `shared_bytes` of dynamic_shared_memory for each block.
template <class... Parameters, class... Arguments>
void launch_with(size_t shared_bytes, cudaStream_t stream, void (*kernel)(Parameters...), dim3 grid, int threads,
                 Arguments... arguments) {
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
  constexpr size_t granted_unasked = size_t{47} << 10;  // 48 KiB, less a kernel's own variables.
  if (shared_bytes > granted_unasked) {
    check(cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel), cudaFuncAttributeMaxDynamicSharedMemorySize,
                               static_cast<int>(shared_bytes)),
          "asking for shared memory");
  }
  cudaLaunchConfig_t config{};
  config.gridDim = grid;
  config.blockDim = grid_of(threads);
  config.dynamicSmemBytes = shared_bytes;
  config.stream = stream;
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "starting a kernel");
}

template <class... Parameters, class... Arguments>
void launch(cudaStream_t stream, void (*kernel)(Parameters...), dim3 grid, int threads, Arguments... arguments) {
  launch_with(0, stream, kernel, grid, threads, arguments...);
}

#ifdef __CUDACC__
__device__ inline void* dynamic_shared_memory() {
  extern __shared__ __align__(128) unsigned char shared_bytes[];
  return shared_bytes;
}
#endif

// Whether every row of these starts on a vector's boundary. Absent operands do not count.
inline bool rows_aligned(std::initializer_list<Tensor> tensors) {
  return std::all_of(tensors.begin(), tensors.end(),
                     [](const Tensor& tensor) { return tensor.empty() || row_alignment(tensor) >= vector_bytes; });
}

__device__ inline int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ inline int thread_count() { return static_cast<int>(blockDim.x); }
__device__ inline int64_t grid_thread_index() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

__device__ inline bool present(const Tensor& tensor) { return tensor.rows > 0 && tensor.cols > 0; }

template <class T>
__device__ T* at(const Tensor& tensor, int64_t row, int64_t col) {
  return static_cast<T*>(tensor.data) + row * tensor.stride + col;
}

template <int W>
using Floats = std::array<float, W>;

// W elements as they cross the bus: one alone, or 16 bytes at a time.
template <class T, int W>
using Pieces = std::conditional_t<W == 1, std::array<T, 1>, std::array<uint4, sizeof(T) * W / vector_bytes>>;

template <class To, class From>
__device__ To with_same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), static_cast<const void*>(&from), sizeof to);
  return to;
}

template <int W, class T>
__device__ Floats<W> load(const T* from) {
  const Pieces<T, W> pieces = *reinterpret_cast<const Pieces<T, W>*>(from);
  const auto elements = with_same_bits<std::array<T, W>>(pieces);
  Floats<W> values;
#pragma unroll
  for (int i = 0; i < W; ++i) values[i] = static_cast<float>(elements[i]);
  return values;
}

// To device memory, rounding to nearest even.
template <int W, class T>
__device__ void store(T* to, const Floats<W>& values) {
  std::array<T, W> elements;
#pragma unroll
  for (int i = 0; i < W; ++i) elements[i] = static_cast<T>(values[i]);
  if constexpr (W == 1) {
    *to = elements[0];
  } else {
    // __stwb is the ordinary store, but stays whole: nvcc splits an assignment into narrow stores.
    auto* place = reinterpret_cast<uint4*>(to);
    for (const uint4 piece : with_same_bits<Pieces<T, W>>(elements)) __stwb(place++, piece);
  }
}

// Of whatever type the tensor has: f32, bf16 or f16.
template <int W>
__device__ Floats<W> load_any(const Tensor& tensor, int64_t row, int64_t col) {
  if (tensor.dtype == DType::bf16) return load<W>(at<Bf16>(tensor, row, col));
  return tensor.dtype == DType::f16 ? load<W>(at<Half>(tensor, row, col)) : load<W>(at<float>(tensor, row, col));
}

// The same of an optional operand.
template <int W>
__device__ Floats<W> load_any_or(const Tensor& tensor, int64_t row, int64_t col, float absent) {
  if (present(tensor)) return load_any<W>(tensor, row, col);
  Floats<W> values;
#pragma unroll
  for (int i = 0; i < W; ++i) values[i] = absent;
  return values;
}

template <int W, class T>
__device__ void store_or_add(T* to, Floats<W> values, bool accumulate) {
  if (accumulate) {
    const Floats<W> before = load<W>(to);
#pragma unroll
    for (int i = 0; i < W; ++i) values[i] += before[i];
  }
  store<W>(to, values);
}

struct Add {
  __device__ float operator()(float a, float b) const { return a + b; }
};

struct Larger {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Combines the values of each `team` neighbouring threads, a power of two, in a fixed order; all of them get the
// result. Every thread of the block must call it.
template <class Combine>
__device__ float team_reduce(float value, int team, Combine combine) {
  for (int distance = 1; distance < team && distance < warp_size; distance *= 2) {
    value = combine(value, __shfl_xor_sync(0xffffffffU, value, distance));
  }
  if (team <= warp_size) return value;

  __shared__ Floats<block_threads_max / warp_size> of_warp;
  if (thread_index() % warp_size == 0) of_warp[thread_index() / warp_size] = value;
  __syncthreads();
  const int warps = team / warp_size;
  const int first = thread_index() / team * warps;
  value = of_warp[first];
  for (int warp = 1; warp < warps; ++warp) value = combine(value, of_warp[first + warp]);
  __syncthreads();  // The next call writes of_warp again.
  return value;
}

// The log of a sum of exponentials, taken in one pass without overflow.
class LogSum {
 public:
  // Minus infinity adds nothing.
  template <int W>
  __device__ void add(const Floats<W>& values) {
    float largest = largest_;
#pragma unroll
    for (int i = 0; i < W; ++i) largest = fmaxf(largest, values[i]);
    sum_ *= __expf(largest_ - largest);
    largest_ = largest;
#pragma unroll
    for (int i = 0; i < W; ++i) sum_ += __expf(values[i] - largest);
  }

  // Over all that a team added, by team_reduce.
  __device__ float of_team(int team) const {
    const float largest = team_reduce(largest_, team, Larger{});
    return largest + logf(team_reduce(sum_ * __expf(largest_ - largest), team, Add{}));
  }

 private:
  float largest_ = -FLT_MAX;  // Finite, so that a difference with it is never infinity minus infinity.
  float sum_ = 0;
};

}  // namespace hone::trainer::gpu
