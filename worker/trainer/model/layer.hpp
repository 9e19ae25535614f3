#pragma once

#include "worker/trainer/model/activations.hpp"
#include "worker/trainer/model/weights.hpp"

namespace hone::trainer {

// What all layers share during one pass over N packed tokens.
struct Pass {
  const ModelConfig& config;
  const Activations& buffers;
  LinearContext linear;
  Tensor positions;  // [1, N] i32: each token's place in its row
  Tensor angles;     // Empty for learned positions.
};

// One pre-norm block: middle = x + attention(norm(x)), then out = middle + mlp(norm(middle)).
class Layer {
 public:
  Layer(const Pass& pass, int64_t index, const LayerWeights& weights, const LayerLora& lora);

  void forward() const;
  // Restores this layer's activations after other layers have used their buffers.
  void recompute() const;
  // Turns d_stream from the gradient of the layer's output into that of its input.
  void backward() const;

 private:
  Tensor live(const Tensor& buffer) const { return buffer.top(pass_.positions.cols); }
  // Without their spare columns.
  Tensor hidden_part(const Tensor& buffer) const { return live(buffer).col_range(0, pass_.config.hidden); }
  Tensor product() const { return live(buffers_.product).col_range(0, pass_.config.mlp); }
  Tensor mlp_inputs() const { return live(saved_.mlp_inputs).col_range(0, pass_.config.outputs(mlp_in)); }

  Linear linear(Projection projection) const;
  AttentionForward attention() const;
  Tensor queries(const Tensor& fused) const;
  Tensor keys(const Tensor& fused) const;
  void rotate(const Tensor& fused, bool inverse) const;

  void attention_forward() const;
  void mlp_forward(const Tensor& out) const;
  void mlp_backward() const;
  void backward_through_norm(Projection projection, const Tensor& dy, const Norm& norm, const Tensor& x) const;
  void attention_backward() const;

  const Pass& pass_;
  Backend& backend_;
  const Activations& buffers_;
  int64_t index_;
  const LayerWeights& weights_;
  const LayerLora& lora_;
  const LayerActivations& saved_;
};

}  // namespace hone::trainer
