#include "worker/trainer/engine/arithmetic.hpp"

#include "common/environment.hpp"
#include "proto/hardware/catalog.hpp"
#include "worker/trainer/tracing/costs.hpp"

namespace hone::trainer {

double needed_flops(const Job& job, const MicroBatch& batch) {
  const ModelConfig& model = job.model;
  // Nothing needs the gradient of the first layer's input.
  const int64_t per_token = 4 * model.projection_weights() - 2 * model.inputs(qkv) * model.outputs(qkv) +
                            6 * total_size(job.lora.parameters());
  double flops = static_cast<double>(per_token) * static_cast<double>(batch.tokens.ids.size());
  flops += 4 * static_cast<double>(model.vocabulary * model.hidden) * static_cast<double>(batch.targets.size());
  for (const AttentionShape& shape : model.attention) flops += 3 * attention_flops(shape, batch.tokens.lengths);
  return flops;
}

std::optional<double> known_peak(const Device& device, const std::string& precision) {
  if (const auto teraflops = positive_variable("HONE_PEAK_TFLOPS")) return *teraflops * 1e12;
  return precision == "fp32" ? std::nullopt : peak_flops(device);
}

}  // namespace hone::trainer
