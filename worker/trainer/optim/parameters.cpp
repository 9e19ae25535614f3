#include "worker/trainer/optim/parameters.hpp"

namespace hone::trainer {

int64_t total_size(std::span<const Parameter> parameters) {
  return parameters.empty() ? 0 : parameters.back().offset + parameters.back().size();
}

ParameterBuffers::ParameterBuffers(Arena& arena, int64_t size, DType working_type)
    : weights(arena.vector(DType::f32, size)),
      gradients(arena.vector(DType::f32, size)),
      working(working_type == DType::f32 ? weights : arena.vector(working_type, size)) {}

void ParameterBuffers::refresh_working(Backend& backend) const {
  if (working.dtype != weights.dtype) backend.run(Copy{weights, working});
}

}  // namespace hone::trainer
