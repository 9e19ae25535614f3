#include "worker/trainer/model/linear.hpp"

namespace hone::trainer {
namespace {

constexpr const char* base_product = "base product";

Tensor rank_cols(const LoraBlock& block, const Tensor& h) { return h.col_range(block.first_rank, block.b.cols); }
Tensor rank_rows(const LoraBlock& block, const Tensor& a) { return a.row_range(block.first_rank, block.b.cols); }
Tensor output_cols(const LoraBlock& block, const Tensor& y) { return y.col_range(block.first_output, block.b.rows); }

}  // namespace

Linear::Linear(const LinearContext& context, const FrozenLinear& frozen, const Lora& lora, const Tensor& h)
    : context_(context), backend_(context.backend), frozen_(frozen), lora_(lora), h_(h) {}

bool Linear::can_widen(const Tensor& operand, int64_t width) const {
  return !frozen_.widened.empty() && ranks() > 0 && operand.cols >= width + ranks();
}

Dropout Linear::dropout(const LoraBlock& block, const Tensor& x, const Tensor& out) const {
  return {.x = x, .token_keys = context_.token_keys, .site = block.dropout_site, .rate = lora_.dropout, .out = out};
}

Tensor Linear::dropped_input(const LoraBlock& block, const Tensor& x) const {
  const Tensor dropped = context_.dropped.shaped(x.rows, x.cols);
  backend_.run(dropout(block, x, dropped));
  return dropped;
}

// Runs a product whose b is the weight, however that is held. It is transposed in the forward pass.
void Linear::multiply_frozen(Matmul product) const {
  product.b = frozen_.weight;
  product.name = base_product;
  const Quantized& held = frozen_.quantized;
  if (held.codes.empty()) return backend_.run(product);
  if (context_.fp8_operand.codes.empty()) {
    backend_.run(Dequantize{held, frozen_.weight});
    return backend_.run(product);
  }

  // Gradients need range more than digits.
  const DType format = product.transpose_b ? DType::e4m3 : DType::e5m2;
  const Quantized operand{context_.fp8_operand.codes.shaped(format, product.a.rows, product.a.cols),
                          context_.fp8_operand.scales};
  backend_.run(Quantize{product.a, operand});
  product.a = operand.codes;
  product.a_scale = operand.scales;
  product.b = held.codes;
  product.b_scale = held.scales;
  if (!product.transpose_b) {  // FP8 products read both operands along their rows.
    product.b = frozen_.weight.shaped(DType::e4m3, inputs(), outputs());
    product.transpose_b = true;
    backend_.run(Transpose{held.codes, product.b});
  }
  backend_.run(product);
}

void Linear::project_down(const Tensor& x, const Tensor& h) const {
  if (h.empty()) return;
  if (!drops()) return backend_.run(Matmul{.a = x, .b = lora_.a, .transpose_b = true, .alpha = lora_.scale, .out = h});
  for (const LoraBlock& block : lora_.blocks) {  // Each module has a mask of its own, as in PEFT.
    backend_.run(Matmul{.a = dropped_input(block, x),
                        .b = rank_rows(block, lora_.a),
                        .transpose_b = true,
                        .alpha = lora_.scale,
                        .out = rank_cols(block, h)});
  }
}

void Linear::forward(const Tensor& x, const Tensor& y, const Tensor& residual) const {
  const Tensor h = h_.shaped(x.rows, ranks());
  project_down(x.col_range(0, inputs()), h);
  if (y.empty()) return;
  can_widen(x, inputs()) ? forward_widened(x, h, y, residual) : forward_added(x.col_range(0, inputs()), h, y, residual);
}

// The spare columns stay zero beside each block's b.
void Linear::forward_widened(const Tensor& x, const Tensor& h, const Tensor& y, const Tensor& residual) const {
  const Tensor weight = frozen_.widened.top(outputs()).col_range(0, inputs() + ranks());
  backend_.run(Copy{h, x.col_range(inputs(), ranks())});
  for (const LoraBlock& block : lora_.blocks) {
    const Tensor beside = weight.row_range(block.first_output, block.b.rows).col_range(inputs(), ranks());
    backend_.run(Copy{block.b, rank_cols(block, beside)});
  }
  backend_.run(Matmul{.a = x.col_range(0, weight.cols),
                      .b = weight,
                      .transpose_b = true,
                      .addend = residual,
                      .bias = frozen_.bias,
                      .out = y,
                      .name = base_product});
}

// The adapters go first where they can: then they only write y, and the base product reads it while it computes.
void Linear::forward_added(const Tensor& x, const Tensor& h, const Tensor& y, const Tensor& residual) const {
  int64_t adapted = 0;
  for (const LoraBlock& block : lora_.blocks) adapted += block.b.rows;
  const bool first = adapted == outputs() && residual.empty();
  const Matmul base{.a = x, .transpose_b = true, .addend = first ? y : residual, .bias = frozen_.bias, .out = y};
  if (!first) multiply_frozen(base);
  for (const LoraBlock& block : lora_.blocks) {
    const Tensor out = output_cols(block, y);
    backend_.run(Matmul{
        .a = rank_cols(block, h), .b = block.b, .transpose_b = true, .addend = first ? Tensor() : out, .out = out});
  }
  if (first) multiply_frozen(base);
}

Tensor Linear::backward_to_input(const Tensor& dy, const Tensor& dx) const {
  const bool widen = can_widen(dy, outputs()) && !drops();
  const Tensor h = h_.shaped(dy.rows, ranks());
  const Tensor d_h = widen ? dy.col_range(outputs(), ranks()) : context_.d_h.shaped(dy.rows, ranks());
  for (const LoraBlock& block : lora_.blocks) {
    const Tensor d_out = output_cols(block, dy);
    backend_.run(Matmul{.a = d_out, .b = block.b, .alpha = lora_.scale, .out = rank_cols(block, d_h)});
    backend_.run(
        Matmul{.a = d_out, .b = rank_cols(block, h), .transpose_a = true, .addend = block.d_b, .out = block.d_b});
  }
  if (dx.empty()) return d_h;

  if (widen) {
    const Tensor weight = frozen_.widened.top(outputs() + ranks()).col_range(0, inputs());
    backend_.run(Copy{lora_.a, weight.row_range(outputs(), ranks())});
    backend_.run(Matmul{.a = dy.col_range(0, weight.rows), .b = weight, .out = dx, .name = base_product});
    return d_h;
  }
  const bool first = ranks() > 0 && !drops();
  if (first) backend_.run(Matmul{.a = d_h, .b = lora_.a, .out = dx});
  multiply_frozen({.a = dy.col_range(0, outputs()), .addend = first ? dx : Tensor(), .out = dx});
  if (drops()) add_dropped_gradients(d_h, dx);
  return d_h;
}

void Linear::add_dropped_gradients(const Tensor& d_h, const Tensor& dx) const {
  const Tensor unmasked = context_.dropped.shaped(dx.rows, dx.cols);
  for (const LoraBlock& block : lora_.blocks) {
    backend_.run(Matmul{.a = rank_cols(block, d_h), .b = rank_rows(block, lora_.a), .out = unmasked});
    Dropout masked = dropout(block, unmasked, dx);
    masked.accumulate = true;
    backend_.run(masked);
  }
}

void Linear::finish_backward(const Tensor& x, const Tensor& d_h) const {
  if (d_h.empty()) return;
  if (!drops())
    return backend_.run(Matmul{.a = d_h, .b = x, .transpose_a = true, .addend = lora_.d_a, .out = lora_.d_a});
  for (const LoraBlock& block : lora_.blocks) {
    const Tensor d_a = rank_rows(block, lora_.d_a);
    backend_.run(Matmul{
        .a = rank_cols(block, d_h), .b = dropped_input(block, x), .transpose_a = true, .addend = d_a, .out = d_a});
  }
}

}  // namespace hone::trainer
