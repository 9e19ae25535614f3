#pragma once

#include <vector>

#include "worker/trainer/backend/backend.hpp"

namespace hone::trainer {

// N tokens, I inputs, O outputs, R the ranks of a projection's LoRA blocks summed.

struct FrozenLinear {
  // [O, I]. For quantised weights it is scratch that all projections share, and holds them only for one product.
  Tensor weight;
  Tensor bias;          // [1, O], optional
  Tensor widened;       // Optional: a matrix with at least R more rows and columns, whose corner is `weight`.
  Quantized quantized;  // Optional.
};

// One adapted module. It adds scale * dropout(x) a^T b^T to its own range of the outputs.
struct LoraBlock {
  int64_t first_output = 0;
  int64_t first_rank = 0;
  Tensor b;    // [outputs, rank]
  Tensor d_b;  // f32, accumulated
  uint32_t dropout_site = 0;
};

// The LoRA blocks of one projection. Their A matrices are stacked, so that one product serves them all.
struct Lora {
  Tensor a;    // [R, I]; empty if no module of the projection is adapted
  Tensor d_a;  // f32, accumulated
  std::vector<LoraBlock> blocks;
  float scale = 0;
  float dropout = 0;
};

// What every Linear of one pass shares.
struct LinearContext {
  Backend& backend;
  Tensor token_keys;  // [1, N]; empty turns dropout off
  Tensor dropped;     // Scratch for N x I elements, with dropout
  Tensor d_h;         // Scratch for N x R elements
  // Scratch for N x I or N x O codes. With it, products with fp8 weights are in FP8.
  Quantized fp8_operand;
};

// A projection with its adapters. Nothing else in the model knows that there are any, or how the weights are held.
//
// With h = scale x a^T, the result is x w^T + h b^T. Adding the second product costs a pass over the whole output. So
// where x or dy comes with spare columns after its own, the adapter rides inside the base product:
//
//   y = [x | h] [w | b]^T        dx = [dy | d_h] [w ; a]
class Linear {
 public:
  // `h` has room for N x R elements, and carries them from the forward to the backward pass.
  Linear(const LinearContext& context, const FrozenLinear& frozen, const Lora& lora, const Tensor& h);

  // y = x w^T + bias + the adapters' outputs + residual. With y empty, it only prepares the backward pass.
  void forward(const Tensor& x, const Tensor& y, const Tensor& residual = {}) const;

  // The backward pass is in two parts, so that whatever reads dx can rebuild x on its way. The first overwrites dx,
  // unless it is empty, and returns what the second needs: nothing, if the second need not be called.
  [[nodiscard]] Tensor backward_to_input(const Tensor& dy, const Tensor& dx) const;
  void finish_backward(const Tensor& x, const Tensor& d_h) const;

 private:
  int64_t ranks() const { return lora_.a.rows; }
  int64_t inputs() const { return frozen_.weight.cols; }
  int64_t outputs() const { return frozen_.weight.rows; }
  bool drops() const { return lora_.dropout > 0 && !context_.token_keys.empty(); }
  bool can_widen(const Tensor& operand, int64_t width) const;
  Dropout dropout(const LoraBlock& block, const Tensor& x, const Tensor& out) const;
  Tensor dropped_input(const LoraBlock& block, const Tensor& x) const;

  void multiply_frozen(Matmul product) const;
  void project_down(const Tensor& x, const Tensor& h) const;
  void forward_widened(const Tensor& x, const Tensor& h, const Tensor& y, const Tensor& residual) const;
  void forward_added(const Tensor& x, const Tensor& h, const Tensor& y, const Tensor& residual) const;
  void add_dropped_gradients(const Tensor& d_h, const Tensor& dx) const;

  const LinearContext& context_;
  Backend& backend_;
  const FrozenLinear& frozen_;
  const Lora& lora_;
  Tensor h_;
};

}  // namespace hone::trainer
