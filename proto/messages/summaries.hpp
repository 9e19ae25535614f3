#pragma once

// What the metrics of a job with several adapters come to, for the CLI and the server alike.

#include <span>
#include <vector>

#include "proto/messages/records.hpp"

namespace hone {

// One step of the whole job, from its adapters' parts of it: their mean loss and their summed tokens.
StepMetrics joint_step(std::span<const StepMetrics> parts);

// How one adapter's evaluation began and ended.
struct EvalChange {
  EvalMetrics before;
  EvalMetrics after;
};

// For each adapter that was evaluated at the start, in that order; a job without `adapters` counts as one. With
// `selects_best` its result is its lowest loss, and otherwise its last.
std::vector<EvalChange> eval_changes(std::span<const EvalMetrics> evaluations, bool selects_best);

}  // namespace hone
