#include "proto/messages/records.hpp"

#include <algorithm>

namespace hone {

HONE_DEFINE_JSON(StepMetrics, step, loss, grad_norm, learning_rate, tokens, tokens_per_second, memory_bytes, mfu,
                 adapter);
HONE_DEFINE_JSON(EvalMetrics, step, eval_loss, adapter, scores);
HONE_DEFINE_JSON(GeneratedSample, step, adapter, row, prompt, reference, output);
HONE_DEFINE_JSON(AdapterReport, name, train, trainable_parameters, total_steps);
HONE_DEFINE_JSON(DataCounts, rows, tokens, supervised_tokens, longest_row, rows_cut, rows_dropped,
                 rows_without_targets);
HONE_DEFINE_JSON(Footprint, memory_bytes, pass_tokens, efficient_tokens, longest_row, recompute);
HONE_DEFINE_JSON(Sample, input_ids, labels, pieces, label);

std::optional<double> eval_loss_at(std::span<const EvalMetrics> evaluations, int64_t step) {
  const auto found = std::ranges::find(evaluations, step, &EvalMetrics::step);
  return found == evaluations.end() ? std::nullopt : std::optional(found->eval_loss);
}

#define HONE_PREFLIGHT_FIELDS                                                                                  \
  eval, model_type, parameters, trainable_parameters, total_steps, accelerator, precision, micro_batch_tokens, \
      recompute, recomputed_layers, memory_bytes, least_memory_bytes, shrunk_memory_bytes, device,             \
      device_memory_bytes, shortage, support, warnings, samples, classes, adapters

void to_json(Json& json, const Preflight& value) {
  json = value.train;
  NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(HONE_JSON_WRITE, HONE_PREFLIGHT_FIELDS))
}

void from_json(const Json& json, Preflight& value) {
  json.get_to(value.train);
  NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(HONE_JSON_READ, HONE_PREFLIGHT_FIELDS))
}

}  // namespace hone
