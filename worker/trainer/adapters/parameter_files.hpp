#pragma once

// Values laid out like an adapter's parameters, stored and found again by the parameters' names.

#include <span>
#include <string_view>
#include <vector>

#include "worker/trainer/optim/parameters.hpp"
#include "worker/trainer/tensors/safetensors.hpp"

namespace hone::trainer {

std::vector<NamedValues> name_values(std::span<const Parameter> parameters, std::span<const float> values,
                                     std::string_view suffix = "");

// Throws Error(bad_config) naming a tensor that is missing or has another shape.
std::vector<float> gather_values(std::span<const Parameter> parameters, const StoredTensors& stored,
                                 std::string_view suffix = "");

}  // namespace hone::trainer
