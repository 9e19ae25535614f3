#include "worker/trainer/adapters/binding.hpp"

namespace hone::trainer {
namespace {

Lora bind_stack(Arena& arena, const Stack& stack, const AdapterLayout& layout, const ParameterBuffers& buffers) {
  const int64_t rank = layout.spec().rank;
  const int64_t ranks = rank * std::ssize(stack.modules);
  const Parameter& a = *layout.find(AdapterLayout::lora_name(stack.modules.front(), "lora_A.weight"));
  Lora lora{.a = buffers.working(a, ranks * a.cols).shaped(ranks, a.cols),
            .d_a = buffers.gradient(a, ranks * a.cols).shaped(ranks, a.cols),
            .scale = static_cast<float>(layout.scale()),
            .dropout = static_cast<float>(layout.spec().dropout),
            .lengths = layout.is_dora() ? arena.vector(DType::f32, stack.outputs) : Tensor()};
  for (const Module& module : stack.modules) {
    const Parameter& b = *layout.find(AdapterLayout::lora_name(module, "lora_B.weight"));
    LoraBlock block{.first_output = module.first_output,
                    .first_rank = rank * std::ssize(lora.blocks),
                    .b = buffers.working(b, b.size()).shaped(b.rows, b.cols),
                    .d_b = buffers.gradient(b, b.size()).shaped(b.rows, b.cols),
                    .dropout_site = static_cast<uint32_t>(&b - layout.parameters().data())};
    if (const Parameter* magnitudes = layout.find(AdapterLayout::lora_name(module, "lora_magnitude_vector"))) {
      block.magnitudes = buffers.floats(*magnitudes, module.outputs);
      block.d_magnitudes = buffers.gradient(*magnitudes, module.outputs);
    }
    lora.blocks.push_back(block);
  }
  return lora;
}

}  // namespace

AdapterWeights bind_loras(Arena& arena, const ModelConfig& model, const AdapterLayout& layout,
                          const ParameterBuffers& buffers) {
  AdapterWeights weights{.layers = std::vector<LayerLora>(model.layers())};
  for (const Stack& stack : layout.stacks())
    (stack.layer ? weights.layers[*stack.layer][stack.projection] : weights.pooler) =
        bind_stack(arena, stack, layout, buffers);
  return weights;
}

TrainedWeights bind_trained(const AdapterLayout& layout, ParameterBuffers& buffers) {
  TrainedWeights trained{.find = [&](const std::string& name, int64_t size, DType dtype) -> std::optional<Learned> {
    const Parameter* first = layout.find_whole(name);
    if (first == nullptr) return std::nullopt;
    const Tensor working = buffers.working(*first, size);
    return Learned{working.dtype == dtype ? working : buffers.floats(*first, size), buffers.gradient(*first, size)};
  }};
  if (layout.is_full()) trained.borrow = [&](int64_t layer, int64_t next) { buffers.borrow(layer, next); };
  return trained;
}

LinearWeights bind_dense(const ParameterBuffers& buffers, const Parameter& weight, const Parameter* bias) {
  return {.weight = buffers.working(weight, weight.size()).shaped(weight.rows, weight.cols),
          .bias = bias != nullptr ? buffers.working(*bias, bias->size()) : Tensor(),
          .d_weight = buffers.gradient(weight, weight.size()).shaped(weight.rows, weight.cols),
          .d_bias = bias != nullptr ? buffers.gradient(*bias, bias->size()) : Tensor()};
}

}  // namespace hone::trainer
