#include "worker/trainer/model/linear.hpp"

namespace hone::trainer {
namespace {

Tensor rank_cols(const LoraBlock& block, const Tensor& h) { return h.col_range(block.first_rank, block.b.cols); }
Tensor rank_rows(const LoraBlock& block, const Tensor& a) { return a.row_range(block.first_rank, block.b.cols); }
Tensor output_cols(const LoraBlock& block, const Tensor& y) { return y.col_range(block.first_output, block.b.rows); }

}  // namespace

Linear::Linear(const LinearContext& context, const FrozenLinear& frozen, const Lora& lora, const Tensor& h)
    : context_(context), frozen_(frozen), lora_(lora), h_(h) {}

Dropout Linear::dropout(const LoraBlock& block, const Tensor& x, const Tensor& out) const {
  return {.x = x, .token_keys = context_.token_keys, .site = block.dropout_site, .rate = lora_.dropout, .out = out};
}

Tensor Linear::dropped_input(const LoraBlock& block, const Tensor& x) const {
  const Tensor dropped = context_.dropped.shaped(x.rows, x.cols);
  context_.backend.run(dropout(block, x, dropped));
  return dropped;
}

void Linear::forward(const Tensor& x, const Tensor& y, const Tensor& residual) const {
  Backend& backend = context_.backend;
  const Tensor h = h_.shaped(x.rows, lora_.a.rows);
  if (drops()) {  // Each module has a mask of its own, as in PEFT.
    for (const LoraBlock& block : lora_.blocks) {
      const Tensor a = rank_rows(block, lora_.a);
      backend.run(Matmul{.a = dropped_input(block, x), .b = a, .transpose_b = true, .out = rank_cols(block, h)});
    }
  } else if (!h.empty()) {
    backend.run(Matmul{.a = x, .b = lora_.a, .transpose_b = true, .out = h});
  }
  if (y.empty()) return;

  backend.run(
      Matmul{.a = x, .b = frozen_.weight, .transpose_b = true, .addend = residual, .bias = frozen_.bias, .out = y});
  for (const LoraBlock& block : lora_.blocks) {
    const Tensor out = output_cols(block, y);
    backend.run(Matmul{
        .a = rank_cols(block, h), .b = block.b, .transpose_b = true, .alpha = block.scale, .addend = out, .out = out});
  }
}

void Linear::backward(const Tensor& x, const Tensor& dy, const Tensor& dx) const {
  Backend& backend = context_.backend;
  const Tensor h = h_.shaped(dy.rows, lora_.a.rows);
  const Tensor d_h = context_.d_h.shaped(dy.rows, lora_.a.rows);
  for (const LoraBlock& block : lora_.blocks) {
    const Tensor d_out = output_cols(block, dy);
    backend.run(Matmul{.a = d_out, .b = block.b, .alpha = block.scale, .out = rank_cols(block, d_h)});
    backend.run(Matmul{.a = d_out,
                       .b = rank_cols(block, h),
                       .transpose_a = true,
                       .alpha = block.scale,
                       .addend = block.d_b,
                       .out = block.d_b});
  }
  if (!dx.empty()) backend.run(Matmul{.a = dy, .b = frozen_.weight, .out = dx});
  if (!h.empty()) backward_through_a(x, d_h, dx);
}

void Linear::backward_through_a(const Tensor& x, const Tensor& d_h, const Tensor& dx) const {
  Backend& backend = context_.backend;
  if (!drops()) {
    backend.run(Matmul{.a = d_h, .b = x, .transpose_a = true, .addend = lora_.d_a, .out = lora_.d_a});
    if (!dx.empty()) backend.run(Matmul{.a = d_h, .b = lora_.a, .addend = dx, .out = dx});
    return;
  }
  for (const LoraBlock& block : lora_.blocks) {
    const Tensor d_block = rank_cols(block, d_h);
    const Tensor d_a = rank_rows(block, lora_.d_a);
    const Tensor dropped = dropped_input(block, x);
    backend.run(Matmul{.a = d_block, .b = dropped, .transpose_a = true, .addend = d_a, .out = d_a});
    if (dx.empty()) continue;
    backend.run(Matmul{.a = d_block, .b = rank_rows(block, lora_.a), .out = dropped});
    Dropout masked = dropout(block, dropped, dx);
    masked.accumulate = true;
    backend.run(masked);
  }
}

}  // namespace hone::trainer
