#pragma once

#include "proto/spec/spec.hpp"
#include "worker/trainer/optim/parameter_buffers.hpp"

namespace hone::trainer {

// AdamW over the parameters that this rank owns. They are all matrices, so all of them decay.
// Every rank must make the same calls.
class Optimizer {
 public:
  Optimizer(Arena& arena, const ParameterBuffers& parameters, TrainSpec train, Team team);

  // Sums the gradients over the team, clips and applies them, then clears them. `totals` is [1, 2] f32: a value that is
  // summed over the team on the way, and a zero that becomes the gradients' squared norm before clipping.
  void step(Backend& backend, double learning_rate, double loss_scale, const Tensor& totals);
  // For a step whose norm was not finite, and which has therefore changed nothing on the device.
  void forget_step() { --updates_; }

  // Its vectors are empty but on the team's lead.
  AdapterState save(Backend& backend) const;
  // With no moments in `state`, the optimizer starts afresh.
  void restore(Backend& backend, const AdapterState& state);

 private:
  const ParameterBuffers& parameters_;
  Tensor first_moments_;
  Tensor second_moments_;
  TrainSpec train_;
  Team team_;
  int64_t updates_ = 0;
};

}  // namespace hone::trainer
