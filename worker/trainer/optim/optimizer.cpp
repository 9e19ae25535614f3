#include "worker/trainer/optim/optimizer.hpp"

#include <cmath>

namespace hone::trainer {

Optimizer::Optimizer(Arena& arena, const ParameterBuffers& parameters, TrainSpec train, Team team)
    : parameters_(parameters),
      first_moments_(arena.vector(DType::f32, parameters.owned_weights().cols)),
      second_moments_(arena.vector(DType::f32, parameters.owned_weights().cols)),
      train_(std::move(train)),
      team_(std::move(team)) {}

void Optimizer::step(Backend& backend, double learning_rate, double loss_scale, const Tensor& totals) {
  const Span span(backend, "optimizer");
  ++updates_;
  const auto [beta1, beta2] = train_.betas;
  const Tensor squared_norm = totals.col_range(1, 1);
  parameters_.sum_gradients();
  // Where each rank has all the gradients, only one may count them.
  if (team_.leads() || !parameters_.owns_all())
    backend.run(Sum{.values = parameters_.owned_gradients(), .squares = true, .total = squared_norm});
  team_.run(AllReduce{totals});
  backend.run(AdamW{.weights = parameters_.owned_weights(),
                    .gradients = parameters_.owned_gradients(),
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
                    .correction2 = static_cast<float>(1 - std::pow(beta2, updates_)),
                    .unscale = static_cast<float>(1 / loss_scale)});
  parameters_.refresh_working(backend);
}

AdapterState Optimizer::save(Backend& backend) const {
  return {parameters_.download(backend, parameters_.owned_weights()), parameters_.download(backend, first_moments_),
          parameters_.download(backend, second_moments_), updates_};
}

void Optimizer::restore(Backend& backend, const AdapterState& state) {
  const auto fill = [&](const Tensor& tensor, const std::vector<float>& values) {
    values.empty() ? backend.zero(tensor) : parameters_.upload(backend, values, tensor);
  };
  fill(parameters_.owned_weights(), state.weights);
  fill(first_moments_, state.first_moments);
  fill(second_moments_, state.second_moments);
  updates_ = state.updates;
  parameters_.refresh_working(backend);
}

}  // namespace hone::trainer
