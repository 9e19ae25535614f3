#pragma once

#include <span>
#include <string>

#include "worker/trainer/backend/ops.hpp"

namespace hone::trainer {

// Of the forward pass, over the pairs of tokens that see each other. The backward pass needs twice as many.
double attention_flops(const AttentionShape& shape, std::span<const int32_t> lengths);

// An operation as a trace shows it.
struct Cost {
  const char* name = "";
  double flops = 0;   // Only products and attention count.
  std::string shape;  // A product's M x N x K.
};

Cost cost_of(const Operation& operation, std::span<const int32_t> row_lengths);

}  // namespace hone::trainer
