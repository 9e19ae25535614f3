#pragma once

#include "proto/spec/spec.hpp"
#include "worker/trainer/optim/parameters.hpp"

namespace hone::trainer {

// AdamW over one adapter's parameters. They are all matrices, so all of them decay.
class Optimizer {
 public:
  Optimizer(Arena& arena, const ParameterBuffers& parameters, TrainSpec train);

  // Clips and applies the gradients, then clears them. Adds their squared norm before clipping to `squared_norm`,
  // which must start at zero.
  void step(Backend& backend, double learning_rate, const Tensor& squared_norm);

  AdapterState save(Backend& backend) const;
  // With no moments in `state`, the optimizer starts afresh.
  void restore(Backend& backend, const AdapterState& state);

 private:
  ParameterBuffers parameters_;
  Tensor first_moments_;
  Tensor second_moments_;
  TrainSpec train_;
  int64_t updates_ = 0;
};

}  // namespace hone::trainer
