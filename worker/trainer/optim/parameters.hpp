#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "worker/trainer/optim/loss_scale.hpp"

namespace hone::trainer {

// A trained matrix, and its place among its adapter's.
struct Parameter {
  std::string name;  // As PEFT stores it.
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t offset = 0;
  int64_t layer = 0;  // A layer's parameters stand together.

  int64_t size() const { return rows * cols; }

  template <class T>
  std::span<T> in(std::span<T> values) const {
    return values.subspan(offset, size());
  }
};

int64_t total_size(std::span<const Parameter> parameters);

// Everything about an adapter that a step changes, on the host, in the layout of its parameters.
struct AdapterState {
  std::vector<float> weights;
  std::vector<float> first_moments;
  std::vector<float> second_moments;
  int64_t updates = 0;                  // Steps with no targets are not among them.
  std::optional<LossScale> loss_scale;  // Only in fp16.
};

}  // namespace hone::trainer
