#pragma once

// Operations as plain loops in double precision, which a device's answers are held against.

#include <vector>

#include "worker/trainer/backend/ops.hpp"

namespace hone::trainer {

using Values = std::vector<float>;

// a [M, K] times the transpose of b [N, K].
Values plain_product(const Values& a, const Values& b, int64_t inner);

struct PlainAttentionResult {
  Values out;
  Values d_qkv;
};

// Forward and backward over packed rows, laid out as for AttentionBackward. It takes no window.
PlainAttentionResult plain_attention(const AttentionShape& shape, std::span<const int32_t> lengths, const Values& qkv,
                                     const Values& d_out);

}  // namespace hone::trainer
