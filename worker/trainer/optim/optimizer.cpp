#include "worker/trainer/optim/optimizer.hpp"

#include <cmath>

namespace hone::trainer {

Optimizer::Optimizer(Arena& arena, const ParameterBuffers& parameters, TrainSpec train)
    : parameters_(parameters),
      first_moments_(arena.vector(DType::f32, parameters.weights.cols)),
      second_moments_(arena.vector(DType::f32, parameters.weights.cols)),
      train_(std::move(train)) {}

void Optimizer::step(Backend& backend, double learning_rate, const Tensor& squared_norm) {
  ++updates_;
  const auto [beta1, beta2] = train_.betas;
  backend.run(Sum{.values = parameters_.gradients, .squares = true, .total = squared_norm});
  backend.run(AdamW{.weights = parameters_.weights,
                    .gradients = parameters_.gradients,
                    .first_moments = first_moments_,
                    .second_moments = second_moments_,
                    .squared_norm = squared_norm,
                    .max_norm = static_cast<float>(train_.max_grad_norm),
                    .learning_rate = static_cast<float>(learning_rate),
                    .beta1 = static_cast<float>(beta1),
                    .beta2 = static_cast<float>(beta2),
                    .epsilon = 1e-8F,
                    .weight_decay = static_cast<float>(train_.weight_decay),
                    .correction1 = static_cast<float>(1 - std::pow(beta1, updates_)),
                    .correction2 = static_cast<float>(1 - std::pow(beta2, updates_))});
  parameters_.refresh_working(backend);
}

AdapterState Optimizer::save(Backend& backend) const {
  const auto copy_of = [&](const Tensor& tensor) {
    std::vector<float> values(tensor.size());
    backend.download(tensor, values.data());
    return values;
  };
  return {copy_of(parameters_.weights), copy_of(first_moments_), copy_of(second_moments_), updates_};
}

void Optimizer::restore(Backend& backend, const AdapterState& state) {
  const auto fill = [&](const Tensor& tensor, const std::vector<float>& values) {
    if (values.empty()) return backend.zero(tensor);
    assert(std::ssize(values) == tensor.size());
    backend.upload(values.data(), tensor);
  };
  fill(parameters_.weights, state.weights);
  fill(first_moments_, state.first_moments);
  fill(second_moments_, state.second_moments);
  updates_ = state.updates;
  parameters_.refresh_working(backend);
}

}  // namespace hone::trainer
