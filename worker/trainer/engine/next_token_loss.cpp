#include "worker/trainer/engine/next_token_loss.hpp"

#include <algorithm>

namespace hone::trainer {
namespace {

// Each chunk reads the whole head again, so chunks grow with the micro-batch. Their size moves bits, so it follows from
// the plan and not from the data; a pass that is smaller than a chunk is never cut.
int64_t chunk_rows(int64_t micro_batch_tokens, int64_t row_bytes) {
  constexpr int64_t logit_bytes_max = int64_t{512} << 20;
  return std::clamp<int64_t>(std::min(micro_batch_tokens / 4, logit_bytes_max / row_bytes / 512 * 512), 512, 4096);
}

// Fast products want every row to start on 16 bytes, whatever the vocabulary's size.
int64_t padded(int64_t width) { return round_up(width, 8); }

}  // namespace

NextTokenLoss::NextTokenLoss(Arena& scratch, const ModelConfig& model, const PassLimits& limits,
                             int64_t micro_batch_tokens)
    : predictors_(scratch.vector(DType::i32, limits.tokens)),
      targets_(scratch.vector(DType::i32, limits.tokens)),
      losses_(scratch.vector(DType::f32, limits.tokens)),
      states_(scratch.matrix(
          limits.dtype,
          std::min(limits.tokens, chunk_rows(micro_batch_tokens, model.vocabulary * size_of(limits.dtype))),
          model.hidden)),
      logits_(scratch.matrix(limits.dtype, states_.rows, padded(model.vocabulary)).col_range(0, model.vocabulary)) {}

int64_t NextTokenLoss::divisor(std::span<const MicroBatch> batches) {
  int64_t count = 0;
  for (const MicroBatch& batch : batches) count += std::ssize(batch.targets);
  return count;
}

void NextTokenLoss::run(Backend& backend, const MicroBatch& batch, const Request& request) const {
  const Span span(backend, "loss");
  const int64_t count = std::ssize(batch.targets);
  const bool training = !request.d_hidden.empty();
  backend.upload(batch.predictors.data(), predictors_.col_range(0, count));
  backend.upload(batch.targets.data(), targets_.col_range(0, count));

  // Equal chunks, since a sliver at the end would cost nearly as much as a full one.
  const int64_t chunks = (count + states_.rows - 1) / states_.rows;
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    const int64_t first = count * chunk / chunks;
    const int64_t rows = count * (chunk + 1) / chunks - first;
    const Tensor places = predictors_.col_range(first, rows);
    const Tensor states = states_.top(rows);
    const Tensor logits = logits_.top(rows);
    backend.run(Gather{request.hidden, places, states});
    backend.run(Matmul{.a = states, .b = request.head, .transpose_b = true, .out = logits, .name = "head product"});
    backend.run(CrossEntropy{logits, targets_.col_range(first, rows), losses_.col_range(first, rows),
                             training ? request.gradient_scale : 0});
    if (!training) continue;
    backend.run(Matmul{.a = logits, .b = request.head, .out = states, .name = "head product"});
    backend.run(Scatter{states, places, request.d_hidden});
  }
  backend.run(Sum{.values = losses_.col_range(0, count), .total = request.loss_sum});
}

}  // namespace hone::trainer
