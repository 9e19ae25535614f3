#include "proto/messages/summaries.hpp"

#include <algorithm>

namespace hone {

StepMetrics joint_step(std::span<const StepMetrics> parts) {
  StepMetrics joint;
  for (const StepMetrics& part : parts) {
    joint.step = std::max(joint.step, part.step);
    joint.loss += part.loss / static_cast<double>(parts.size());
    joint.tokens += part.tokens;
    joint.tokens_per_second += part.tokens_per_second;
    joint.memory_bytes = std::max(joint.memory_bytes, part.memory_bytes);
    if (part.mfu) joint.mfu = joint.mfu.value_or(0) + *part.mfu;
  }
  return joint;
}

std::vector<EvalChange> eval_changes(std::span<const EvalMetrics> evaluations, bool selects_best) {
  std::vector<EvalChange> changes;
  for (const EvalMetrics& evaluation : evaluations) {
    const auto known = std::ranges::find_if(
        changes, [&](const EvalChange& change) { return change.before.adapter == evaluation.adapter; });
    if (known == changes.end()) {
      if (evaluation.step == 0) changes.push_back({evaluation, evaluation});
    } else if (!selects_best || evaluation.eval_loss < known->after.eval_loss) {
      known->after = evaluation;
    }
  }
  return changes;
}

}  // namespace hone
