#pragma once

#include <string>
#include <vector>

#include "worker/trainer/backend/arena.hpp"
#include "worker/trainer/model/config.hpp"
#include "worker/trainer/model/linear.hpp"

namespace hone::trainer {

struct LayerWeights {
  Norm attention_norm;
  Norm mlp_norm;
  Norm query_norm;  // These two only in a family with qk_norm.
  Norm key_norm;
  PerProjection<FrozenLinear> linear;
};

// A published tensor, and its place in the fused layout.
struct WeightSlot {
  std::string name;
  Tensor tensor;
  bool is_vector = false;
  bool transposed = false;
};

// The frozen weights on the device.
class Weights {
 public:
  Weights(Arena& arena, const ModelConfig& config, DType dtype);

  // A layer's weights may be used only inside `use`, which leaves this class free to keep them elsewhere otherwise.
  template <class Use>
  void borrow(int64_t layer, const Use& use) const {
    use(layers_.at(layer));
  }

  const Tensor& embedding() const { return embedding_; }
  const Tensor& positions() const { return positions_; }  // Empty with rotary positions.
  const Norm& final_norm() const { return final_norm_; }
  const Tensor& head() const { return head_; }

  // The one list of names and shapes: loading, checking and counting all go by it.
  const std::vector<WeightSlot>& slots() const { return slots_; }
  int64_t parameter_count() const;

 private:
  class Builder;

  Tensor embedding_;
  Tensor positions_;
  std::vector<LayerWeights> layers_;
  Norm final_norm_;
  Tensor head_;
  std::vector<WeightSlot> slots_;
};

}  // namespace hone::trainer
