#pragma once

#include <span>
#include <vector>

#include "worker/trainer/backend/arena.hpp"
#include "worker/trainer/model/config.hpp"
#include "worker/trainer/model/linear.hpp"

namespace hone::trainer {

using LayerLora = PerProjection<Lora>;

// What the buffers of a pass are sized for.
struct PassLimits {
  DType dtype = DType::f32;
  int64_t tokens = 0;
  int64_t row_length = 0;
  bool recompute = false;
};

// What a layer's backward pass reads. Norm outputs, the gated product and dropout masks are cheaper to rebuild.
struct LayerActivations {
  Tensor qkv;     // After the heads' norm and rotation.
  Tensor raw_qk;  // Before them; only in a family with qk_norm.
  Tensor attended;
  Tensor log_sums;
  Tensor middle;  // The residual stream between attention and the MLP.
  Tensor mlp_inputs;
  PerProjection<Tensor> h;
};

// Every buffer of the transformer's passes, each with a row for every token.
struct Activations {
  Activations(Arena& arena, const ModelConfig& config, std::span<const LayerLora> lora, const PassLimits& limits);

  // With recomputation there is one set, which every layer uses in turn.
  const LayerActivations& of_layer(int64_t layer) const { return layers.at(layers.size() == 1 ? 0 : layer); }

  std::vector<Tensor> stream;  // The residual stream into each layer, and out of the last.
  std::vector<LayerActivations> layers;

  // Scratch, valid only from one operation to the next few.
  Tensor normed;
  Tensor product;
  Tensor dropped;
  Tensor d_stream;
  Tensor d_normed;
  Tensor d_product;
  Tensor d_mlp_inputs;
  Tensor d_attended;
  Tensor d_qkv;
  Tensor d_h;
};

}  // namespace hone::trainer
