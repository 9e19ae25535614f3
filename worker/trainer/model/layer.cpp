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
  attention_forward();
  mlp_forward(live(buffers_.stream[index_ + 1]));
}

void Layer::recompute() const {
  attention_forward();
  mlp_forward({});
}

void Layer::backward() const {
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
  const Tensor normed = live(buffers_.normed);
  const Tensor fused = live(saved_.qkv);
  backend_.run(NormForward{weights_.attention_norm, x, normed});
  linear(qkv).forward(normed, fused);
  if (pass_.config.family->qk_norm) {
    backend_.run(Copy{fused.col_range(0, saved_.raw_qk.cols), live(saved_.raw_qk)});
    backend_.run(NormForward{weights_.query_norm, queries(fused), queries(fused)});
    backend_.run(NormForward{weights_.key_norm, keys(fused), keys(fused)});
  }
  rotate(fused, false);
  backend_.run(attention());
  linear(attention_out).forward(live(saved_.attended), live(saved_.middle), x);
}

void Layer::attention_backward() const {
  const Tensor x = live(buffers_.stream[index_]);
  const Tensor normed = live(buffers_.normed);
  const Tensor d_stream = live(buffers_.d_stream);
  const Tensor d_fused = live(buffers_.d_qkv);
  linear(attention_out).backward(live(saved_.attended), d_stream, live(buffers_.d_attended));
  backend_.run(AttentionBackward{attention(), live(buffers_.d_attended), d_fused});
  rotate(d_fused, true);
  if (pass_.config.family->qk_norm) {
    backend_.run(NormBackward{weights_.query_norm, queries(saved_.raw_qk), queries(d_fused), queries(d_fused)});
    backend_.run(NormBackward{weights_.key_norm, keys(saved_.raw_qk), keys(d_fused), keys(d_fused)});
  }

  // Nothing below the first layer trains, so it needs no gradient of its input.
  const Tensor d_normed = index_ == 0 ? Tensor() : live(buffers_.d_normed);
  if (linear(qkv).needs_input()) backend_.run(NormForward{weights_.attention_norm, x, normed});
  linear(qkv).backward(normed, d_fused, d_normed);
  if (!d_normed.empty()) backend_.run(NormBackward{weights_.attention_norm, x, d_normed, d_stream, true});
}

void Layer::mlp_forward(const Tensor& out) const {
  const Tensor middle = live(saved_.middle);
  const Tensor inputs = live(saved_.mlp_inputs);
  backend_.run(NormForward{weights_.mlp_norm, middle, live(buffers_.normed)});
  linear(mlp_in).forward(live(buffers_.normed), inputs);
  backend_.run(ActivationForward{pass_.config.activation, inputs, live(buffers_.product)});
  linear(mlp_out).forward(live(buffers_.product), out, middle);
}

void Layer::mlp_backward() const {
  const Tensor middle = live(saved_.middle);
  const Tensor inputs = live(saved_.mlp_inputs);
  const Tensor normed = live(buffers_.normed);
  const Tensor product = live(buffers_.product);
  const Tensor d_stream = live(buffers_.d_stream);
  const Tensor d_inputs = live(buffers_.d_mlp_inputs);
  if (linear(mlp_out).needs_input()) backend_.run(ActivationForward{pass_.config.activation, inputs, product});
  linear(mlp_out).backward(product, d_stream, live(buffers_.d_product));
  backend_.run(ActivationBackward{pass_.config.activation, inputs, live(buffers_.d_product), d_inputs});
  if (linear(mlp_in).needs_input()) backend_.run(NormForward{weights_.mlp_norm, middle, normed});
  linear(mlp_in).backward(normed, d_inputs, live(buffers_.d_normed));
  backend_.run(NormBackward{weights_.mlp_norm, middle, live(buffers_.d_normed), d_stream, true});
}

}  // namespace hone::trainer
