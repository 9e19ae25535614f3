#pragma once

// The closing words of a run, on standard error: what training changed.

#include <span>

#include "proto/messages/summaries.hpp"

namespace hone::cli {

// "evaluation loss: 2.1000 before, 1.2000 after", and such a line for each score.
void report_evaluations(std::span<const EvalChange> changes);

// Each prompt with its first and its last answer.
void report_samples(std::span<const GeneratedSample> samples);

}  // namespace hone::cli
