#pragma once

#include <cstddef>
#include <cstdint>

#include "worker/trainer/backend/ops.hpp"

namespace hone::trainer::gpu {

// The widest access that a thread can make, and the alignment that cuDNN and a cuBLASLt bias need.
inline constexpr int vector_bytes = 16;

constexpr int64_t divide_up(int64_t count, int64_t unit) { return (count + unit - 1) / unit; }
constexpr int64_t round_up(int64_t count, int64_t unit) { return divide_up(count, unit) * unit; }

inline size_t bytes_of(const Tensor& tensor) { return static_cast<size_t>(tensor.size() * size_of(tensor.dtype)); }

// The largest power of two, up to 256, that divides the address of every row.
inline int row_alignment(const Tensor& tensor) {
  const auto step = static_cast<uintptr_t>(tensor.rows > 1 ? tensor.stride * size_of(tensor.dtype) : 0);
  const uintptr_t bits = reinterpret_cast<uintptr_t>(tensor.data) | step | 256U;
  return static_cast<int>(bits & ~(bits - 1));
}

constexpr int64_t out_width(const AttentionShape& shape) { return shape.heads * shape.head_size; }
constexpr int64_t key_column(const AttentionShape& shape) { return out_width(shape); }
constexpr int64_t value_column(const AttentionShape& shape) { return (shape.heads + shape.kv_heads) * shape.head_size; }
constexpr int64_t qkv_width(const AttentionShape& shape) {
  return (shape.heads + 2 * shape.kv_heads) * shape.head_size;
}

}  // namespace hone::trainer::gpu
