#pragma once

#include <optional>
#include <vector>

#include "proto/messages/manifest.hpp"
#include "worker/trainer/adapters/peft.hpp"

namespace hone::trainer {

// The weights with the lowest evaluation loss so far.
struct BestWeights {
  int64_t step = 0;
  double eval_loss = 0;
  std::vector<float> weights;
};

// All that a run needs to go on. Row order, dropout and the learning rate follow from the step, so they have no state.
struct Checkpoint {
  int64_t step = 0;
  Json fingerprints;
  Json plan;
  AdapterState adapter;
  std::optional<BestWeights> best;
  bool owes_evaluation = false;  // This step's was due, and has not been finished.
};

// The folder appears whole and on disk, or not at all. It is also an adapter that PEFT loads.
// Throws Error(diverged) for a state that is not finite.
void write_checkpoint(const fs::path& folder, const Checkpoint& checkpoint, const LoraLayout& layout,
                      const BaseModel& base);

// Throws Error(checkpoint) if it is damaged, or Error(bad_config), listing the differences, if it is another job's.
Checkpoint read_checkpoint(const fs::path& folder, const Json& fingerprints, const LoraLayout& layout);

}  // namespace hone::trainer
