#include "worker/trainer/engine/arithmetic.hpp"

#include <fmt/format.h>

#include <charconv>
#include <cmath>

#include "common/environment.hpp"
#include "common/words.hpp"
#include "proto/hardware/catalog.hpp"
#include "worker/trainer/tracing/costs.hpp"

namespace hone::trainer {

double needed_flops(const Job& job, const MicroBatch& batch) {
  const ModelConfig& model = job.model;
  // Nothing needs the gradient of the first layer's input.
  int64_t per_token = 6 * total_size(job.lora.parameters()) - 2 * model.inputs(qkv) * model.outputs(qkv);
  for (const Projection projection : projections)
    per_token += 4 * model.layers() * model.inputs(projection) * model.outputs(projection);
  double flops = static_cast<double>(per_token) * static_cast<double>(batch.tokens.ids.size());
  flops += 4 * static_cast<double>(model.vocabulary * model.hidden) * static_cast<double>(batch.targets.size());
  for (const AttentionShape& shape : model.attention) flops += 3 * attention_flops(shape, batch.tokens.lengths);
  return flops;
}

std::optional<double> known_peak(const Device& device, const std::string& precision) {
  const std::optional<std::string> text = variable("HONE_PEAK_TFLOPS");
  if (!text) return precision == "fp32" ? std::nullopt : peak_flops(device);
  double teraflops = 0;
  const auto [end, error] = std::from_chars(text->data(), text->data() + text->size(), teraflops);
  if (error == std::errc() && *end == '\0' && std::isnormal(teraflops) && teraflops > 0) return teraflops * 1e12;
  throw Error(FailureClass::environment, fmt::format("HONE_PEAK_TFLOPS is {}", excerpt(*text)),
              "set it to one device's peak, such as 312");
}

}  // namespace hone::trainer
