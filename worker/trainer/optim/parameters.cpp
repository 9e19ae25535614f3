#include "worker/trainer/optim/parameters.hpp"

namespace hone::trainer {

int64_t total_size(std::span<const Parameter> parameters) {
  return parameters.empty() ? 0 : parameters.back().offset + parameters.back().size();
}

}  // namespace hone::trainer
