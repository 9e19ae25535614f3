#pragma once

#include <string>
#include <vector>

#include "proto/spec/spec.hpp"
#include "worker/trainer/model/activations.hpp"
#include "worker/trainer/optim/parameter_buffers.hpp"

namespace hone::trainer {

// Which modules of a model a LoRA adapter changes, and where its parameters lie.
class LoraLayout {
 public:
  // Throws Error(bad_config) for a target that names no module.
  LoraLayout(const ModelConfig& model, AdapterSpec spec);

  const AdapterSpec& spec() const { return spec_; }
  const std::vector<Parameter>& parameters() const { return parameters_; }
  // The adapted modules as PEFT's target_modules.
  const std::vector<std::string>& targets() const { return targets_; }
  bool transposed_base() const { return transposed_base_; }
  // The most ranks that one projection's modules have together.
  int64_t widest_stack() const;

  // As PEFT starts them: A uniform within 1 / sqrt(inputs), and B zero.
  std::vector<float> first_weights(uint64_t seed) const;

  // Each layer's views of the buffers.
  std::vector<LayerLora> bind(const ParameterBuffers& buffers) const;

 private:
  // The adapted modules of one projection. All their A matrices come first in `parameters_`, then their B matrices.
  struct Stack {
    int64_t layer = 0;
    Projection projection = qkv;
    size_t first_parameter = 0;
    std::vector<Module> modules;
  };

  void add_stack(Stack stack, int64_t inputs);

  AdapterSpec spec_;
  int64_t layers_;
  bool transposed_base_;
  std::vector<std::string> targets_;
  std::vector<Stack> stacks_;
  std::vector<Parameter> parameters_;
};

}  // namespace hone::trainer
