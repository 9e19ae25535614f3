#pragma once

#include <functional>
#include <map>

#include "worker/trainer/backend/arena.hpp"
#include "worker/trainer/optim/parameters.hpp"
#include "worker/trainer/parallel/team.hpp"

namespace hone::trainer {

// One adapter's parameters on the device. Every rank has all of them to compute with.
//
// What the optimizer works on, the f32 weights and their gradients, is *owned*: end to end, so that one operation
// covers them all. A rank owns everything, or, when the team splits its state, a share of each layer's. A layer's whole
// gradient then exists only during that layer's backward pass.
class ParameterBuffers {
 public:
  ParameterBuffers(Arena& arena, std::span<const Parameter> parameters, DType working_type, Team team);

  // What the passes read, in the activations' type, and where they add the gradient: `size` values from a parameter on.
  Tensor working(const Parameter& first, int64_t size) const { return working_.col_range(first.offset, size); }
  Tensor gradient(const Parameter& first, int64_t size) const;

  const Tensor& owned_weights() const { return weights_; }
  const Tensor& owned_gradients() const { return gradients_; }
  bool owns_all() const { return !team_.splits_state(); }

  // Every rank must make the same calls of the rest.

  // Runs `add`, which adds to one layer's gradients.
  void collect(Backend& backend, int64_t layer, const std::function<void()>& add) const;
  // After a step's last pass: the owned gradients become the sum over all ranks.
  void sum_gradients() const;
  // Must follow every change of the owned weights.
  void refresh_working(Backend& backend) const;

  // Between a vector that is laid out as the owned weights are, and all its values on the host. Only the team's lead
  // gets those.
  void upload(Backend& backend, std::span<const float> all, const Tensor& owned) const;
  std::vector<float> download(Backend& backend, const Tensor& owned) const;

 private:
  struct Group {
    int64_t offset = 0;  // Among all parameters.
    int64_t size = 0;
    int64_t owned_offset = 0;
    int64_t share = 0;

    Tensor share_in(const Tensor& owned) const { return owned.col_range(owned_offset, share); }
  };

  Tensor whole(const Group& group) const { return scratch_.col_range(0, group.share * team_.ranks); }
  Tensor gathered(const Group& group, const Tensor& owned) const;

  Team team_;
  std::map<int64_t, Group> groups_;  // By layer; none unless split.
  Tensor weights_;
  Tensor gradients_;
  Tensor working_;
  Tensor scratch_;  // One layer's values, whole.
};

}  // namespace hone::trainer
