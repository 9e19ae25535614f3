#include "worker/trainer/model/activations.hpp"

#include <algorithm>

namespace hone::trainer {

Activations::Activations(Arena& arena, const ModelConfig& config, std::span<const LayerLora> lora,
                         const PassLimits& limits) {
  const auto buffer = [&](int64_t width) { return arena.matrix(limits.dtype, limits.tokens, width); };
  PerProjection<int64_t> ranks{};
  int64_t dropped_width = 0;
  for (const LayerLora& layer : lora) {
    for (const Projection projection : projections) {
      ranks[projection] = std::max(ranks[projection], layer[projection].a.rows);
      if (layer[projection].dropout > 0) dropped_width = std::max(dropped_width, layer[projection].a.cols);
    }
  }

  for (int64_t layer = 0; layer <= config.layers(); ++layer) stream.push_back(buffer(config.hidden));
  layers.resize(limits.recompute ? 1 : config.layers());
  for (LayerActivations& layer : layers) {
    layer.qkv = buffer(config.outputs(qkv));
    if (config.family->qk_norm) layer.raw_qk = buffer(config.query_width() + config.key_width());
    layer.attended = buffer(config.query_width());
    layer.log_sums = arena.matrix(DType::f32, limits.tokens, config.heads());
    layer.middle = buffer(config.hidden);
    layer.mlp_inputs = buffer(config.outputs(mlp_in));
    for (const Projection projection : projections) layer.h[projection] = buffer(ranks[projection]);
  }

  normed = buffer(config.hidden);
  product = buffer(config.mlp);
  dropped = buffer(dropped_width);
  d_stream = buffer(config.hidden);
  d_normed = buffer(config.hidden);
  d_product = buffer(config.mlp);
  d_mlp_inputs = buffer(config.outputs(mlp_in));
  d_attended = buffer(config.query_width());
  d_qkv = buffer(config.outputs(qkv));
  d_h = buffer(std::ranges::max(ranks));
}

}  // namespace hone::trainer
