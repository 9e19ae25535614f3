#include "worker/trainer/model/rotary.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "common/words.hpp"

namespace hone::trainer {
namespace {

// Slows the long waves by `factor`, keeps the short ones, and blends those between.
void scale_as_llama3(const ConfigReader& rope, std::span<float> frequencies) {
  const double factor = rope.positive("factor");
  const double low = rope.positive("low_freq_factor");
  const double high = rope.positive("high_freq_factor");
  const auto context = static_cast<double>(rope.count("original_max_position_embeddings"));
  for (float& frequency : frequencies) {
    const double waves = context * frequency / (2 * std::numbers::pi);
    const double kept = waves >= high ? 1 : waves <= low ? 0 : (waves - low) / (high - low);
    frequency = static_cast<float>((1 - kept) * frequency / factor + kept * frequency);
  }
}

}  // namespace

std::vector<float> rotary_frequencies(const ConfigReader& config, int64_t head_size, bool may_be_partial) {
  const Json* given = config.find("rope_scaling");
  if (given == nullptr) given = config.find("rope_parameters");
  const ConfigReader rope(given == nullptr ? Json::object() : *given);
  const double share = rope.positive("partial_rotary_factor", config.positive("partial_rotary_factor", 1));
  const auto width = static_cast<int64_t>(static_cast<double>(head_size) * std::min(share, 1.0));
  if (width == 0 || width % 2 != 0 || share > 1 || (share < 1 && !may_be_partial)) {
    throw Error(FailureClass::bad_config,
                may_be_partial ? "rotary positions must cover an even part of each head"
                               : "rotary positions must cover whole heads of an even size in this family",
                "check head_dim and partial_rotary_factor");
  }

  // In single precision, as transformers has it: at long positions the last bit shows.
  const auto theta = static_cast<float>(rope.positive("rope_theta", config.positive("rope_theta", 1e4)));
  std::vector<float> frequencies;
  for (int64_t i = 0; i < width; i += 2) {
    frequencies.push_back(1 / std::pow(theta, static_cast<float>(i) / static_cast<float>(width)));
  }

  const std::string type = rope.text("rope_type", rope.text("type", "default"));
  if (type == "llama3") {
    scale_as_llama3(rope, frequencies);
  } else if (type == "linear") {
    for (float& frequency : frequencies) frequency /= static_cast<float>(rope.positive("factor"));
  } else if (type != "default" && type != "dynamic") {  // `dynamic` acts only beyond the context, where no row reaches.
    throw Error(FailureClass::bad_config, fmt::format("the rope type {} is not supported", excerpt(type)),
                "use a model with default, linear, dynamic or llama3 rotary positions");
  }
  return frequencies;
}

std::vector<float> rotary_angles(std::span<const float> frequencies, int64_t positions) {
  std::vector<float> table;
  table.reserve(positions * 2 * frequencies.size());
  for (int64_t position = 0; position < positions; ++position) {
    for (const float frequency : frequencies) table.push_back(std::cos(static_cast<float>(position) * frequency));
    for (const float frequency : frequencies) table.push_back(std::sin(static_cast<float>(position) * frequency));
  }
  return table;
}

}  // namespace hone::trainer
