#include "worker/trainer/model/activations.hpp"

#include <algorithm>

namespace hone::trainer {
namespace {

// The most that any adapter needs of each buffer, in any layer.
struct AdapterWidths {
  explicit AdapterWidths(std::span<const AdapterWeights> adapters) {
    for (const AdapterWeights& adapter : adapters) {
      for (const LayerLora& layer : adapter.layers) {
        for (const Projection projection : projections) add(projection, layer[projection]);
      }
    }
  }

  void add(Projection projection, const Lora& lora) {
    ranks[projection] = std::max(ranks[projection], lora.a.rows);
    unscaled[projection] = std::max(unscaled[projection], lora.lengths.cols);
    merged = std::max(merged, lora.lengths.cols * lora.a.cols);
    if (lora.dropout > 0) dropped = std::max(dropped, lora.a.cols);
  }

  PerProjection<int64_t> ranks{};
  PerProjection<int64_t> unscaled{};
  int64_t merged = 0;
  int64_t dropped = 0;
};

}  // namespace

Activations::Activations(Arena& arena, Arena& scratch, const ModelConfig& config,
                         std::span<const AdapterWeights> adapters, const PassLimits& limits) {
  const auto buffer = [&](int64_t width) { return arena.matrix(limits.dtype, limits.tokens, width); };
  const auto attention_buffer = [&](int64_t width) {
    const int64_t beyond = limits.dtype == DType::f32 ? 0 : overread_tokens;
    return arena.matrix(limits.dtype, limits.tokens + beyond, width).top(limits.tokens);
  };
  const AdapterWidths adapted(adapters);
  const int64_t spare = limits.spare_columns;
  const int64_t raw_width = config.has_out_norms() ? config.hidden : 0;

  for (int64_t layer = 0; layer <= config.layers(); ++layer) stream.push_back(buffer(config.hidden));
  layers.resize(std::max<int64_t>(config.layers() - limits.recomputed_layers, 1));
  for (LayerActivations& layer : layers) {
    layer.qkv = attention_buffer(config.outputs(qkv));
    if (config.has_qk_norm()) layer.raw_qk = buffer(config.query_width() + config.key_width());
    layer.attended = attention_buffer(config.query_width());
    layer.log_sums = arena.matrix(DType::f32, limits.tokens, config.heads());
    layer.middle = buffer(config.hidden);
    layer.mlp_inputs = buffer(config.outputs(mlp_in) + spare);
    for (const Projection projection : projections) {
      layer.h[projection] = buffer(adapted.ranks[projection]);
      layer.unscaled[projection] = buffer(adapted.unscaled[projection]);
    }
    layer.raw_attention = buffer(raw_width);
    layer.raw_mlp = buffer(raw_width);
  }

  normed = buffer(config.hidden + spare);
  d_stream = buffer(config.hidden + spare);
  d_attended = attention_buffer(config.query_width());
  d_qkv = buffer(config.outputs(qkv));
  d_h = buffer(std::ranges::max(adapted.ranks));
  d_raw = buffer(raw_width);
  product = scratch.matrix(limits.dtype, limits.tokens, config.mlp + spare);
  dropped = scratch.matrix(limits.dtype, limits.tokens, adapted.dropped);
  merged = scratch.vector(limits.dtype, adapted.merged);
  if (limits.trains_norms) {
    zeros = arena.vector(DType::f32, std::max(config.hidden, config.query_width()));
    standardized = scratch.matrix(limits.dtype, limits.tokens, zeros.cols);
  }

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
