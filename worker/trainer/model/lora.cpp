#include "worker/trainer/model/lora.hpp"

namespace hone::trainer {

LoraPath::LoraPath(const LinearContext& context, const Lora& lora, TokenRange tokens, const Tensor& h)
    : context_(&context), backend_(&context.backend), lora_(&lora), tokens_(tokens), h_(own_rows(h)) {}

Tensor LoraPath::own_rows(const Tensor& buffer) const { return tokens_.of(buffer).shaped(tokens_.count, ranks()); }

bool LoraPath::covers(int64_t outputs) const {
  int64_t adapted = 0;
  for (const LoraBlock& block : lora_->blocks) adapted += block.b.rows;
  return adapted == outputs && !lora_->is_gated();
}

Dropout LoraPath::dropout(const LoraBlock& block, const Tensor& x, const Tensor& out) const {
  const Tensor keys = context_->token_keys.col_range(tokens_.first, tokens_.count);
  return {.x = x, .token_keys = keys, .site = block.dropout_site, .rate = lora_->dropout, .out = out};
}

Tensor LoraPath::dropped_input(const LoraBlock& block, const Tensor& x) const {
  const Tensor dropped = context_->dropped.shaped(tokens_.count, x.cols);
  backend_->run(dropout(block, tokens_.of(x), dropped));
  return dropped;
}

// The block's columns of `from`; or, if it has gates, of `to`, where they are written times those.
Tensor LoraPath::gated(const LoraBlock& block, const Tensor& from, const Tensor& to) const {
  if (block.gates.empty()) return rank_cols(block, from);
  const Tensor out = rank_cols(block, to);
  backend_->run(
      Scale{.x = rank_cols(block, from), .alpha = block.gain, .row_factors = tokens_.of(block.gates), .out = out});
  return out;
}

void LoraPath::project_down(const Tensor& x) const {
  if (ranks() == 0) return;
  if (!drops())
    return backend_->run(
        Matmul{.a = tokens_.of(x), .b = lora_->a, .transpose_b = true, .alpha = lora_->scale, .out = h_});
  for (const LoraBlock& block : lora_->blocks) {  // Each module has a mask of its own, as in PEFT.
    backend_->run(Matmul{.a = dropped_input(block, x),
                         .b = rank_rows(block, lora_->a),
                         .transpose_b = true,
                         .alpha = lora_->scale,
                         .out = rank_cols(block, h_)});
  }
}

void LoraPath::project_up(const Tensor& y, bool accumulate) const {
  for (const LoraBlock& block : lora_->blocks) {
    const Tensor out = output_cols(block, tokens_.of(y));
    backend_->run(Matmul{.a = gated(block, h_, d_h_scratch()),
                         .b = block.b,
                         .transpose_b = true,
                         .addend = accumulate ? out : Tensor(),
                         .out = out});
  }
}

void LoraPath::backward_up(const Tensor& dy, const Tensor& d_h) const {
  for (const LoraBlock& block : lora_->blocks) {
    const Tensor d_out = output_cols(block, tokens_.of(dy));
    const Tensor own_h = rank_cols(block, h_);
    backend_->run(Matmul{.a = d_out, .b = block.b, .alpha = lora_->scale, .out = rank_cols(block, d_h)});
    if (block.gates.empty()) {
      backend_->run(Matmul{.a = d_out, .b = own_h, .transpose_a = true, .addend = block.d_b, .out = block.d_b});
    } else {
      backend_->run(RowSums{rank_cols(block, d_h), own_h, block.gain, tokens_.of(block.d_gates)});
      gated(block, d_h, d_h);
    }
  }
}

void LoraPath::backward_to_input(const Tensor& d_h, const Tensor& dx, bool accumulate) const {
  if (ranks() == 0) return;
  const Tensor out = tokens_.of(dx);
  if (!drops())
    return backend_->run(Matmul{.a = d_h, .b = lora_->a, .addend = accumulate ? out : Tensor(), .out = out});
  const Tensor unmasked = context_->dropped.shaped(out.rows, out.cols);
  for (const LoraBlock& block : lora_->blocks) {
    backend_->run(Matmul{.a = rank_cols(block, d_h), .b = rank_rows(block, lora_->a), .out = unmasked});
    Dropout masked = dropout(block, unmasked, out);
    masked.accumulate = true;
    backend_->run(masked);
  }
}

void LoraPath::backward_down(const Tensor& x, const Tensor& d_h) const {
  if (lora_->d_a.empty()) return;
  if (!drops())
    return backend_->run(
        Matmul{.a = d_h, .b = tokens_.of(x), .transpose_a = true, .addend = lora_->d_a, .out = lora_->d_a});
  for (const LoraBlock& block : lora_->blocks) {
    const Tensor d_a = rank_rows(block, lora_->d_a);
    backend_->run(Matmul{
        .a = rank_cols(block, d_h), .b = dropped_input(block, x), .transpose_a = true, .addend = d_a, .out = d_a});
  }
}

}  // namespace hone::trainer
