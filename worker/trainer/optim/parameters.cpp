#include "worker/trainer/optim/parameters.hpp"

#include <algorithm>

namespace hone::trainer {

int64_t total_size(std::span<const Parameter> parameters) {
  return parameters.empty() ? 0 : parameters.back().offset + parameters.back().size();
}

ValueSource source_of(std::vector<float> values) {
  if (values.empty()) return nullptr;
  return [values = std::move(values)](const Parameter& parameter) {
    const std::span<const float> own = parameter.in(std::span(values));
    return std::vector(own.begin(), own.end());
  };
}

AdapterSource source_of(const AdapterState& state) {
  return {source_of(state.weights), source_of(state.first_moments), source_of(state.second_moments), state.updates,
          state.loss_scale};
}

std::vector<float> read_all(std::span<const Parameter> parameters, const ValueSource& source) {
  std::vector<float> all(total_size(parameters));
  for (const Parameter& parameter : parameters) std::ranges::copy(source(parameter), all.begin() + parameter.offset);
  return all;
}

}  // namespace hone::trainer
