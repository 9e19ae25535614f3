#pragma once

#include <vector>

#include "worker/trainer/backend/backend.hpp"

namespace hone::trainer {

// N tokens, I inputs, O outputs, R the ranks of a projection's LoRA blocks summed.

struct FrozenLinear {
  Tensor weight;  // [O, I]
  Tensor bias;    // [1, O], optional
};

// One adapted module. It adds scale * dropout(x) a^T b^T to its own range of the outputs.
struct LoraBlock {
  int64_t first_output = 0;
  int64_t first_rank = 0;
  Tensor b;    // [outputs, rank]
  Tensor d_b;  // f32, accumulated
  float scale = 0;
  uint32_t dropout_site = 0;
};

// The LoRA blocks of one projection. Their A matrices are stacked, so that one product serves them all.
struct Lora {
  Tensor a;    // [R, I]; empty if no module of the projection is adapted
  Tensor d_a;  // f32, accumulated
  std::vector<LoraBlock> blocks;
  float dropout = 0;
};

// What every Linear of one pass shares.
struct LinearContext {
  Backend& backend;
  Tensor token_keys;  // [1, N]; empty turns dropout off
  Tensor dropped;     // Scratch for N x I elements, with dropout
  Tensor d_h;         // Scratch for N x R elements
};

// A projection with its adapters. Nothing else in the model knows that there are any.
class Linear {
 public:
  // `h` has room for N x R elements, and carries x a^T from the forward to the backward pass.
  Linear(const LinearContext& context, const FrozenLinear& frozen, const Lora& lora, const Tensor& h);

  // y = x w^T + bias + the adapters' outputs + residual. With y empty, it only prepares the backward pass.
  void forward(const Tensor& x, const Tensor& y, const Tensor& residual = {}) const;

  // Whether backward reads x at all; if not, its caller need not rebuild it.
  bool needs_input() const { return !lora_.blocks.empty(); }
  // Adds to the adapters' gradients, and overwrites dx unless it is empty.
  void backward(const Tensor& x, const Tensor& dy, const Tensor& dx) const;

 private:
  bool drops() const { return lora_.dropout > 0 && !context_.token_keys.empty(); }
  Dropout dropout(const LoraBlock& block, const Tensor& x, const Tensor& out) const;
  Tensor dropped_input(const LoraBlock& block, const Tensor& x) const;
  void backward_through_a(const Tensor& x, const Tensor& d_h, const Tensor& dx) const;

  const LinearContext& context_;
  const FrozenLinear& frozen_;
  const Lora& lora_;
  Tensor h_;
};

}  // namespace hone::trainer
