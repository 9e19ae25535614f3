#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "worker/trainer/optim/loss_scale.hpp"
#include "worker/trainer/tensors/arrangement.hpp"

namespace hone::trainer {

// A trained tensor, and its place among its adapter's. A group's parameters stand together: first each layer's
// matrices, then the other matrices, then all vectors.
struct Parameter {
  static constexpr int64_t outer_matrices = -1;
  static constexpr int64_t vectors = -2;

  std::string name;  // As it is stored.
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t offset = 0;
  int64_t group = 0;  // A layer's number, or one of the two above.
  Arrangement arrangement;
  double rate = 1;  // Multiplies the learning rate.

  int64_t size() const { return rows * cols; }

  template <class T>
  std::span<T> in(std::span<T> values) const {
    return values.subspan(offset, size());
  }
};

int64_t total_size(std::span<const Parameter> parameters);

// Gives one parameter's values at a time, so that no rank needs the host memory for all of a large model's.
using ValueSource = std::function<std::vector<float>(const Parameter&)>;

// Everything about an adapter that a step changes.
template <class Values>
struct AdapterValues {
  Values weights;
  Values first_moments;
  Values second_moments;
  int64_t updates = 0;                  // Steps with no targets are not among them.
  std::optional<LossScale> loss_scale;  // Only in fp16.
};

// On the host, in the layout of its parameters.
using AdapterState = AdapterValues<std::vector<float>>;
// Still to be read. With no moments, the optimizer starts afresh.
using AdapterSource = AdapterValues<ValueSource>;

// These hold a copy of the values. Empty ones give no source.
ValueSource source_of(std::vector<float> values);
AdapterSource source_of(const AdapterState& state);

std::vector<float> read_all(std::span<const Parameter> parameters, const ValueSource& source);

}  // namespace hone::trainer
