#include "worker/trainer/model/activations.hpp"

#include <algorithm>

namespace hone::trainer {

Activations::Activations(Arena& arena, Arena& scratch, const ModelConfig& config, std::span<const LayerLora> lora,
                         const PassLimits& limits) {
  const auto buffer = [&](int64_t width) { return arena.matrix(limits.dtype, limits.tokens, width); };
  const auto attention_buffer = [&](int64_t width) {
    const int64_t beyond = limits.dtype == DType::f32 ? 0 : overread_tokens;
    return arena.matrix(limits.dtype, limits.tokens + beyond, width).top(limits.tokens);
  };
  PerProjection<int64_t> ranks{};
  int64_t dropped_width = 0;
  const int64_t spare = limits.spare_columns;
  for (const LayerLora& layer : lora) {
    for (const Projection projection : projections) {
      ranks[projection] = std::max(ranks[projection], layer[projection].a.rows);
      if (layer[projection].dropout > 0) dropped_width = std::max(dropped_width, layer[projection].a.cols);
    }
  }

  for (int64_t layer = 0; layer <= config.layers(); ++layer) stream.push_back(buffer(config.hidden));
  layers.resize(std::max<int64_t>(config.layers() - limits.recomputed_layers, 1));
  for (LayerActivations& layer : layers) {
    layer.qkv = attention_buffer(config.outputs(qkv));
    if (config.family->qk_norm) layer.raw_qk = buffer(config.query_width() + config.key_width());
    layer.attended = attention_buffer(config.query_width());
    layer.log_sums = arena.matrix(DType::f32, limits.tokens, config.heads());
    layer.middle = buffer(config.hidden);
    layer.mlp_inputs = buffer(config.outputs(mlp_in) + spare);
    for (const Projection projection : projections) layer.h[projection] = buffer(ranks[projection]);
  }

  normed = buffer(config.hidden + spare);
  d_stream = buffer(config.hidden + spare);
  d_attended = attention_buffer(config.query_width());
  d_qkv = buffer(config.outputs(qkv));
  d_h = buffer(std::ranges::max(ranks));
  product = scratch.matrix(limits.dtype, limits.tokens, config.mlp + spare);
  dropped = scratch.matrix(limits.dtype, limits.tokens, dropped_width);

  int64_t largest = 0;
  int64_t widest = 0;
  for (const Projection projection : projections) {
    largest = std::max(largest, config.outputs(projection) * config.inputs(projection));
    widest = std::max({widest, config.outputs(projection), config.inputs(projection)});
  }
  if (limits.codes) dequantized = scratch.vector(limits.dtype, largest);
  if (limits.fp8_products)
    fp8_operand = {scratch.matrix(DType::e4m3, limits.tokens, widest), scratch.vector(DType::f32, 1)};
}

}  // namespace hone::trainer
