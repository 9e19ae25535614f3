#pragma once

#include <span>
#include <vector>

#include "worker/trainer/model/config_reader.hpp"

namespace hone::trainer {

// The angle by which each pair of a head turns from one position to the next. Reads config.json in its transformers 4
// and 5 forms, and refuses a rope type that it does not know.
std::vector<float> rotary_frequencies(const ConfigReader& config, int64_t head_size, bool may_be_partial);

// The table that the Rotary operation reads.
std::vector<float> rotary_angles(std::span<const float> frequencies, int64_t positions);

}  // namespace hone::trainer
