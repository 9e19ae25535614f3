#include "proto/messages/records.hpp"

#include <filesystem>
#include <new>

namespace hone {

HONE_DEFINE_JSON(StepMetrics, step, loss, grad_norm, learning_rate, tokens, tokens_per_second, memory_bytes);
HONE_DEFINE_JSON(EvalMetrics, step, eval_loss);
HONE_DEFINE_JSON(DataCounts, rows, tokens, supervised_tokens, longest_row, rows_cut, rows_dropped,
                 rows_without_targets);
HONE_DEFINE_JSON(Sample, input_ids, labels, pieces);

Failure Failure::from(const std::exception& exception) {
  if (const auto* error = dynamic_cast<const Error*>(&exception)) {
    return {error->failure_class(), error->cause(), error->fix()};
  }
  if (dynamic_cast<const std::bad_alloc*>(&exception) != nullptr) {
    return {FailureClass::host_oom, "the machine ran out of memory", "free some, or use a machine with more"};
  }
  if (dynamic_cast<const std::filesystem::filesystem_error*>(&exception) != nullptr) {
    return {FailureClass::storage, exception.what(), "check that disk and its permissions"};
  }
  return {FailureClass::software_bug, exception.what(), "report this to hone's maintainers"};
}

void to_json(Json& json, const Failure& value) {
  json = {{"class", value.failure_class}, {"cause", value.cause}, {"fix", value.fix}};
}

void from_json(const Json& json, Failure& value) {
  read_json_field(json, "class", value.failure_class);
  read_json_field(json, "cause", value.cause);
  read_json_field(json, "fix", value.fix);
}

#define HONE_PREFLIGHT_FIELDS                                                                                  \
  eval, model_type, parameters, trainable_parameters, total_steps, accelerator, precision, micro_batch_tokens, \
      recompute, memory_bytes, least_memory_bytes, warnings, samples

void to_json(Json& json, const Preflight& value) {
  json = value.train;
  NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(HONE_JSON_WRITE, HONE_PREFLIGHT_FIELDS))
}

void from_json(const Json& json, Preflight& value) {
  json.get_to(value.train);
  NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(HONE_JSON_READ, HONE_PREFLIGHT_FIELDS))
}

}  // namespace hone
