#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "worker/trainer/backend/arena.hpp"
#include "worker/trainer/model/config.hpp"
#include "worker/trainer/model/linear.hpp"
#include "worker/trainer/parallel/team.hpp"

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
  // The part of it that this rank loads: all of it; or, when split, its elements from `first_held` on, as one vector.
  Tensor held;
  int64_t first_held = 0;
  std::vector<Operation> then;  // What turns it, and those before it, into the form in which they are kept.
};

struct WeightFormat {
  DType dtype = DType::f32;
  int64_t spare = 0;           // Rows and columns around each projection.
  std::optional<DType> codes;  // Of quantised projections,
  Tensor dequantized;          // and the room in which each is loaded and used.
};

// The frozen weights on the device.
//
// When the team splits them, a layer's weights are one block of bytes of which each rank keeps a share. Two buffers
// take turns to hold a whole layer: the one in use, and the one that is being gathered for next.
class Weights {
 public:
  Weights(Arena& arena, const ModelConfig& config, const WeightFormat& format = {}, Team team = {});

  // A layer's weights, valid until the next call. `next` is the layer that will be borrowed then; it may be out of
  // range. Every rank must make the same calls.
  const LayerWeights& borrow(int64_t layer, int64_t next);

  const Tensor& embedding() const { return embedding_; }
  const Tensor& positions() const { return positions_; }  // Empty with rotary positions.
  const Norm& final_norm() const { return final_norm_; }
  const Tensor& head() const { return head_; }

  // The one list of names and shapes: loading, checking and counting all go by it.
  const std::vector<WeightSlot>& slots() const { return slots_; }
  int64_t parameter_count() const;

 private:
  class Builder;

  struct Buffer {
    Tensor block;
    int64_t layer = -1;
    int64_t ticket = 0;  // Of the gather that fills it.
  };

  void lay_out_shares(Arena& arena, const ModelConfig& config, const WeightFormat& format);
  Buffer& gather(int64_t layer);

  Team team_;
  std::vector<Tensor> shares_;  // By layer; none unless split.
  std::array<Buffer, 2> buffers_;
  Tensor embedding_;
  Tensor positions_;
  std::vector<LayerWeights> layers_;
  Norm final_norm_;
  Tensor head_;
  std::vector<WeightSlot> slots_;
};

}  // namespace hone::trainer
