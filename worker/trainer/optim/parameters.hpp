#pragma once

#include <span>
#include <string>
#include <vector>

#include "worker/trainer/backend/arena.hpp"
#include "worker/trainer/backend/backend.hpp"

namespace hone::trainer {

// A trained matrix, and its place among its adapter's.
struct Parameter {
  std::string name;  // As PEFT stores it.
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t offset = 0;

  int64_t size() const { return rows * cols; }

  template <class T>
  std::span<T> in(std::span<T> values) const {
    return values.subspan(offset, size());
  }
};

int64_t total_size(std::span<const Parameter> parameters);

// One adapter's parameters on the device, end to end, so that one operation covers them all.
struct ParameterBuffers {
  ParameterBuffers(Arena& arena, int64_t size, DType working_type);

  // Must follow every change of the weights.
  void refresh_working(Backend& backend) const;

  Tensor weights;    // [1, size] f32
  Tensor gradients;  // [1, size] f32
  Tensor working;    // What the passes read: the weights in the activations' type.
};

// Everything about an adapter that a step changes, on the host, in the layout of its parameters.
struct AdapterState {
  std::vector<float> weights;
  std::vector<float> first_moments;
  std::vector<float> second_moments;
  int64_t updates = 0;  // Steps with no targets are not among them.
};

}  // namespace hone::trainer
