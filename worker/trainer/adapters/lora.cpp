#include "worker/trainer/adapters/lora.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "common/hash.hpp"
#include "common/words.hpp"

namespace hone::trainer {
namespace {

constexpr uint64_t first_weights_stream = 0x1a;

// PEFT's rule: a target is a module's whole name, or its last components.
bool names_module(const std::string& target, const std::string& module) {
  return module == target || module.ends_with("." + target);
}

std::vector<std::string> short_module_names(const Family& family) {
  std::vector<std::string> names;
  for (const auto& modules : family.names->modules) {
    for (const std::string_view module : modules) {
      std::string name(module.substr(module.rfind('.') + 1));
      if (std::ranges::count(names, name) == 0) names.push_back(std::move(name));
    }
  }
  return names;
}

Error unknown_target(const std::string& target, const Family& family) {
  return {FailureClass::bad_config,
          fmt::format("adapter.targets: {} names no projection in the layers of this {} model", excerpt(target),
                      family.model_type),
          fmt::format("use all-linear, or some of {}", fmt::join(short_module_names(family), ", "))};
}

}  // namespace

LoraLayout::LoraLayout(const ModelConfig& model, AdapterSpec spec)
    : spec_(std::move(spec)),
      layers_(model.layers()),
      transposed_base_(model.family->transposed),
      targets_(spec_.targets.empty() ? short_module_names(*model.family) : spec_.targets) {
  std::set<std::string> unused(targets_.begin(), targets_.end());
  for (int64_t layer = 0; layer < layers_; ++layer) {
    for (const Projection projection : projections) {
      Stack stack{.layer = layer, .projection = projection, .first_parameter = parameters_.size()};
      for (const Module& module : model.modules(layer, projection)) {
        const auto names_it = [&](const std::string& target) { return names_module(target, module.name); };
        if (std::ranges::any_of(targets_, names_it)) stack.modules.push_back(module);
        std::erase_if(unused, names_it);
      }
      if (!stack.modules.empty()) add_stack(std::move(stack), model.inputs(projection));
    }
  }
  if (!unused.empty()) throw unknown_target(*unused.begin(), *model.family);
}

void LoraLayout::add_stack(Stack stack, int64_t inputs) {
  const auto add = [&](const Module& module, char matrix, int64_t rows, int64_t cols) {
    const std::string name = fmt::format("base_model.model.{}.lora_{}.weight", module.name, matrix);
    parameters_.push_back({name, rows, cols, total_size(parameters_), stack.layer});
  };
  for (const Module& module : stack.modules) add(module, 'A', spec_.rank, inputs);
  for (const Module& module : stack.modules) add(module, 'B', module.outputs, spec_.rank);
  stacks_.push_back(std::move(stack));
}

int64_t LoraLayout::widest_stack() const {
  size_t modules = 0;
  for (const Stack& stack : stacks_) modules = std::max(modules, stack.modules.size());
  return static_cast<int64_t>(modules) * spec_.rank;
}

std::vector<float> LoraLayout::first_weights(uint64_t seed) const {
  std::vector<float> weights(total_size(parameters_));
  const uint64_t key = mix(seed, first_weights_stream);
  for (const Stack& stack : stacks_) {
    for (const Parameter& a : std::span(parameters_).subspan(stack.first_parameter, stack.modules.size())) {
      const float bound = 1 / std::sqrt(static_cast<float>(a.cols));
      for (int64_t at = a.offset; at < a.offset + a.size(); ++at) {
        weights[at] = (static_cast<float>(mix(key, at) >> 40) * 0x1p-23F - 1) * bound;
      }
    }
  }
  return weights;
}

std::vector<LayerLora> LoraLayout::bind(const ParameterBuffers& buffers) const {
  std::vector<LayerLora> layers(layers_);
  for (const Stack& stack : stacks_) {
    const auto weights = [&](const Parameter& first, int64_t count) {
      return buffers.working(first, count * first.size()).shaped(count * first.rows, first.cols);
    };
    const auto gradients = [&](const Parameter& first, int64_t count) {
      return buffers.gradient(first, count * first.size()).shaped(count * first.rows, first.cols);
    };
    const int64_t count = std::ssize(stack.modules);
    const Parameter& a = parameters_[stack.first_parameter];
    Lora& lora = layers[stack.layer][stack.projection];
    lora = {.a = weights(a, count),
            .d_a = gradients(a, count),
            .scale = static_cast<float>(spec_.alpha / static_cast<double>(spec_.rank)),
            .dropout = static_cast<float>(spec_.dropout)};
    for (int64_t i = 0; i < count; ++i) {
      const size_t b = stack.first_parameter + count + i;
      lora.blocks.push_back({.first_output = stack.modules[i].first_output,
                             .first_rank = i * spec_.rank,
                             .b = weights(parameters_[b], 1),
                             .d_b = gradients(parameters_[b], 1),
                             .dropout_site = static_cast<uint32_t>(b)});
    }
  }
  return layers;
}

}  // namespace hone::trainer
