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
};

// The folder appears whole and on disk, or not at all. It is also an adapter that PEFT loads.
void write_checkpoint(const fs::path& folder, const Checkpoint& checkpoint, const LoraLayout& layout,
                      const BaseModel& base);

// Throws Error(checkpoint) if it is damaged, or Error(bad_config), listing the differences, if it is another job's.
Checkpoint read_checkpoint(const fs::path& folder, const Json& fingerprints, const LoraLayout& layout);

// "key was 1 and is now 2" for each key of `now` that `before` has with another value.
std::vector<std::string> list_changes(const Json& before, const Json& now);

}  // namespace hone::trainer
