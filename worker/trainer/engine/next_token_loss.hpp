#pragma once

#include "worker/trainer/engine/batches.hpp"

namespace hone::trainer {

// The task of supervised fine-tuning: the head and the cross entropy, on supervised tokens only and a chunk at a time,
// so that the logits of a whole micro-batch never exist.
class NextTokenLoss {
 public:
  // Its memory is in use only during `run`.
  NextTokenLoss(Arena& scratch, const ModelConfig& model, const PassLimits& limits, int64_t micro_batch_tokens);

  // What the summed loss of a step, over all its micro-batches, is divided by.
  static int64_t divisor(std::span<const MicroBatch> batches);

  struct Request {
    Tensor head;               // [vocabulary, hidden]
    Tensor hidden;             // [N, hidden]
    Tensor loss_sum;           // [1, 1] f32, added to
    Tensor d_hidden;           // [N, hidden] zeros, written where a token predicts; may be empty
    float gradient_scale = 0;  // The loss scale over the divisor.
  };
  void run(Backend& backend, const MicroBatch& batch, const Request& request) const;

 private:
  Tensor predictors_;
  Tensor targets_;
  Tensor losses_;
  Tensor states_;  // A chunk's hidden states, then their gradients.
  Tensor logits_;
};

}  // namespace hone::trainer
