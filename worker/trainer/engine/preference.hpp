#pragma once

#include <cstdint>

#include "proto/spec/spec.hpp"

namespace hone::trainer {

// An answer's summed negative log-probabilities.
struct AnswerLoss {
  double trained = 0;
  double reference = 0;
  int64_t tokens = 0;
};

struct Preference {
  double loss = 0;
  double margin = 0;  // The chosen answer's reward less the rejected one's.
  // The loss's derivative by the loss of each token of either answer.
  double d_chosen = 0;
  double d_rejected = 0;
};

// DPO (Rafailov et al., 2023), or IPO (Azar et al., 2023) on the answers' means.
Preference weigh_preference(const DpoSpec& spec, const AnswerLoss& chosen, const AnswerLoss& rejected);

}  // namespace hone::trainer
