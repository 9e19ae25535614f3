#include "worker/trainer/model/layer.hpp"

namespace hone::trainer {

Layer::Layer(const Pass& pass, int64_t index, const LayerWeights& weights, const LayerLora& lora)
    : pass_(pass),
      backend_(pass.linear.backend),
      buffers_(pass.buffers),
      index_(index),
      weights_(weights),
      lora_(lora),
      saved_(pass.buffers.of_layer(index)) {}

void Layer::forward() const {
  const Span span(backend_, "forward");
  attention_forward();
  mlp_forward(live(buffers_.stream[index_ + 1]));
}

void Layer::recompute() const {
  const Span span(backend_, "recompute");
  attention_forward();
  mlp_forward({});
}

void Layer::backward() const {
  const Span span(backend_, "backward");
  mlp_backward();
  attention_backward();
}

Linear Layer::linear(Projection projection) const {
  return {pass_.linear, weights_.linear[projection], lora_[projection], saved_.h[projection]};
}

AttentionForward Layer::attention() const {
  return {pass_.config.attention[index_], live(saved_.qkv), live(saved_.attended), live(saved_.log_sums)};
}

Tensor Layer::queries(const Tensor& fused) const { return live(fused).col_range(0, pass_.config.query_width()); }

Tensor Layer::keys(const Tensor& fused) const {
  return live(fused).col_range(pass_.config.query_width(), pass_.config.key_width());
}

void Layer::rotate(const Tensor& fused, bool inverse) const {
  if (pass_.angles.empty()) return;
  const Tensor heads = live(fused).col_range(0, pass_.config.query_width() + pass_.config.key_width());
  backend_.run(Rotary{heads, pass_.config.head_size(), pass_.positions, pass_.angles, inverse});
}

void Layer::attention_forward() const {
  const Tensor x = live(buffers_.stream[index_]);
  const Tensor fused = live(saved_.qkv);
  backend_.run(NormForward{weights_.attention_norm, x, hidden_part(buffers_.normed)});
  linear(qkv).forward(live(buffers_.normed), fused);
  if (pass_.config.family->qk_norm) {
    backend_.run(Copy{fused.col_range(0, saved_.raw_qk.cols), live(saved_.raw_qk)});
    backend_.run(NormForward{weights_.query_norm, queries(fused), queries(fused)});
    backend_.run(NormForward{weights_.key_norm, keys(fused), keys(fused)});
  }
  rotate(fused, false);
  backend_.run(attention());
  linear(attention_out).forward(live(saved_.attended), live(saved_.middle), x);
}

// Back through a projection and the norm before it, into d_stream.
void Layer::backward_through_norm(Projection projection, const Tensor& dy, const Norm& norm, const Tensor& x) const {
  const Tensor normed = hidden_part(buffers_.normed);
  // Nothing below the first layer trains, so it needs no gradient of its input.
  const bool is_first = index_ == 0 && projection == qkv;
  const Tensor d_h = linear(projection).backward_to_input(dy, is_first ? Tensor() : normed);
  const Tensor rebuilt = d_h.empty() ? Tensor() : normed;
  if (!is_first) backend_.run(NormBackward{norm, x, normed, hidden_part(buffers_.d_stream), true, rebuilt});
  if (is_first && !rebuilt.empty()) backend_.run(NormForward{norm, x, rebuilt});
  linear(projection).finish_backward(rebuilt, d_h);
}

void Layer::attention_backward() const {
  const Tensor d_fused = live(buffers_.d_qkv);
  const Tensor d_h = linear(attention_out).backward_to_input(live(buffers_.d_stream), live(buffers_.d_attended));
  linear(attention_out).finish_backward(live(saved_.attended), d_h);
  backend_.run(AttentionBackward{attention(), live(buffers_.d_attended), d_fused});
  rotate(d_fused, true);
  if (pass_.config.family->qk_norm) {
    backend_.run(NormBackward{weights_.query_norm, queries(saved_.raw_qk), queries(d_fused), queries(d_fused)});
    backend_.run(NormBackward{weights_.key_norm, keys(saved_.raw_qk), keys(d_fused), keys(d_fused)});
  }
  backward_through_norm(qkv, d_fused, weights_.attention_norm, live(buffers_.stream[index_]));
}

void Layer::mlp_forward(const Tensor& out) const {
  const Tensor middle = live(saved_.middle);
  backend_.run(NormForward{weights_.mlp_norm, middle, hidden_part(buffers_.normed)});
  linear(mlp_in).forward(live(buffers_.normed), mlp_inputs());
  backend_.run(ActivationForward{pass_.config.activation, mlp_inputs(), product()});
  linear(mlp_out).forward(live(buffers_.product), out, middle);
}

void Layer::mlp_backward() const {
  const Tensor d_h = linear(mlp_out).backward_to_input(live(buffers_.d_stream), product());
  const Tensor rebuilt = d_h.empty() ? Tensor() : product();
  backend_.run(ActivationBackward{pass_.config.activation, mlp_inputs(), product(), mlp_inputs(), rebuilt});
  linear(mlp_out).finish_backward(rebuilt, d_h);
  backward_through_norm(mlp_in, live(saved_.mlp_inputs), weights_.mlp_norm, live(saved_.middle));
}

}  // namespace hone::trainer
