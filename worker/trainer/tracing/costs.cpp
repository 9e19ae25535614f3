#include "worker/trainer/tracing/costs.hpp"

#include <fmt/format.h>

#include <array>

namespace hone::trainer {
namespace {

// In the order of Operation.
constexpr std::array operation_names{"copy",
                                     "product",
                                     "quantize",
                                     "dequantize",
                                     "transpose",
                                     "gather",
                                     "scatter",
                                     "norm",
                                     "norm backward",
                                     "rotary",
                                     "attention",
                                     "attention backward",
                                     "activation",
                                     "activation backward",
                                     "dropout",
                                     "cross entropy",
                                     "sum",
                                     "adamw",
                                     "cached attention",
                                     "scale",
                                     "column sums",
                                     "row sums",
                                     "scatter add",
                                     "clamp",
                                     "gate",
                                     "gate backward",
                                     "adapter product with dropout",
                                     "adapter product with dropout",
                                     "adapter product with dropout",
                                     "start transfer",
                                     "wait for transfer"};
static_assert(operation_names.size() == std::variant_size_v<Operation>);

Cost matmul_cost(const char* name, const Tensor& out, int64_t depth) {
  return {name, 2 * static_cast<double>(out.size()) * static_cast<double>(depth),
          fmt::format("{}x{}x{}", out.rows, out.cols, depth)};
}

}  // namespace

double attention_flops(const AttentionShape& shape, std::span<const int32_t> lengths) {
  int64_t pairs = 0;
  for (const int64_t length : lengths) {
    const int64_t window = shape.window > 0 ? std::min(shape.window, length) : length;
    pairs += shape.bidirectional ? length * length : window * (window + 1) / 2 + (length - window) * window;
  }
  return 4 * static_cast<double>(out_width(shape)) * static_cast<double>(pairs);
}

Cost cost_of(const Operation& operation, std::span<const int32_t> row_lengths) {
  Cost cost{operation_names.at(operation.index())};
  if (const auto* op = std::get_if<Matmul>(&operation))
    return matmul_cost(op->name, op->out, op->transpose_a ? op->a.rows : op->a.cols);
  if (const auto* op = std::get_if<LoraDropoutForward>(&operation)) return matmul_cost(cost.name, op->h, op->x.cols);
  if (const auto* op = std::get_if<LoraDropoutInputGradient>(&operation))
    return matmul_cost(cost.name, op->dx, op->a.rows);
  if (const auto* op = std::get_if<LoraDropoutWeightGradient>(&operation))
    return matmul_cost(cost.name, op->d_a, op->x.rows);
  if (const auto* op = std::get_if<AttentionForward>(&operation)) cost.flops = attention_flops(op->shape, row_lengths);
  if (const auto* op = std::get_if<AttentionBackward>(&operation))
    cost.flops = 2 * attention_flops(op->forward.shape, row_lengths);
  return cost;
}

}  // namespace hone::trainer
