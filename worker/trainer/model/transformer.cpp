#include "worker/trainer/model/transformer.hpp"

#include "common/activity.hpp"
#include "worker/trainer/model/rotary.hpp"

namespace hone::trainer {

Transformer::Transformer(Arena& arena, Arena& scratch, ModelConfig config, std::vector<LayerLora> lora,
                         const PassLimits& limits, const Team& team)
    : config_(std::move(config)),
      lora_(std::move(lora)),
      buffers_(arena, scratch, config_, lora_, limits),
      weights_(arena, config_, {limits.dtype, limits.spare_columns, limits.codes, buffers_.dequantized}, team),
      angles_(arena.matrix(DType::f32, limits.row_length, 2 * std::ssize(config_.rotary_frequencies))),
      ids_(arena.vector(DType::i32, limits.tokens)),
      positions_(arena.vector(DType::i32, limits.tokens)),
      dropout_keys_(arena.vector(DType::i32, limits.tokens)),
      replays_(limits.replays) {}

void Transformer::load(Backend& backend, const WeightFiles& files) const {
  files.load(backend, weights_);
  if (!angles_.empty()) backend.upload(rotary_angles(config_.rotary_frequencies, angles_.rows).data(), angles_);
}

Pass Transformer::pass(Backend& backend) const {
  const Tensor keys = dropping_ ? dropout_keys_.col_range(0, tokens_) : Tensor();
  return {config_,
          buffers_,
          {backend, keys, buffers_.dropped, buffers_.d_h, buffers_.fp8_operand},
          positions_.col_range(0, tokens_),
          angles_};
}

void Transformer::run_layers(Backend& backend, bool backward, const std::function<void()>& body) const {
  // A back end keeps few passes, and the shapes of a first evaluation would crowd out those of training.
  replays_&& training_ ? backend.repeat(4 * tokens_ + (dropping_ ? 2 : 0) + (backward ? 1 : 0), body) : body();
  note_activity();
}

Tensor Transformer::forward(Backend& backend, const PackedTokens& tokens, bool training) {
  training_ = training;
  tokens_ = std::ssize(tokens.ids);
  if (tokens_ == 0) {
    for (int64_t index = 0; index < config_.layers(); ++index) weights_.borrow(index, index + 1);
    return {};
  }
  dropping_ = !tokens.dropout_keys.empty();
  const Pass shared = pass(backend);
  const Tensor ids = ids_.col_range(0, tokens_);
  backend.set_rows(tokens.lengths);
  backend.upload(tokens.ids.data(), ids);
  backend.upload(tokens.positions.data(), shared.positions);
  if (dropping_) backend.upload(tokens.dropout_keys.data(), shared.linear.token_keys);

  const Tensor embedded = buffers_.stream.front().top(tokens_);
  const Tensor hidden = hidden_part(buffers_.normed);
  run_layers(backend, false, [&] {
    backend.run(Gather{weights_.embedding(), ids, embedded});
    if (!weights_.positions().empty()) backend.run(Gather{weights_.positions(), shared.positions, embedded, true});
    for (int64_t index = 0; index < config_.layers(); ++index) {
      Layer(shared, index, weights_.borrow(index, index + 1), lora_[index]).forward();
      note_activity();
    }
    backend.run(NormForward{weights_.final_norm(), buffers_.stream.back().top(tokens_), hidden});
  });
  return hidden;
}

Tensor Transformer::hidden_gradient(Backend& backend) const {
  backend.zero(buffers_.d_stream.top(tokens_));
  return hidden_part(buffers_.d_stream);
}

void Transformer::backward(Backend& backend, const LayerGradients& collect) {
  const Pass shared = pass(backend);
  const Tensor gradient = hidden_part(buffers_.d_stream);
  run_layers(backend, true, [&] {
    if (tokens_ > 0)
      backend.run(NormBackward{weights_.final_norm(), buffers_.stream.back().top(tokens_), gradient, gradient});
    for (int64_t index = config_.layers() - 1; index >= 0; --index) {
      const Layer layer(shared, index, weights_.borrow(index, index - 1), lora_[index]);
      collect(index, [&] {
        if (tokens_ == 0) return;
        if (index < buffers_.recomputed_layers()) layer.recompute();
        layer.backward();
      });
      note_activity();
    }
  });
}

}  // namespace hone::trainer
