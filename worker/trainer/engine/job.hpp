#pragma once

#include "proto/messages/pipe.hpp"
#include "worker/trainer/adapters/peft.hpp"
#include "worker/trainer/data/prepare.hpp"
#include "worker/trainer/engine/batches.hpp"

namespace hone::trainer {

// A job with its model's config and its rows read, but no weights. Preflight and training both start from it.
struct Job {
  explicit Job(const piped::LocalJob& local, int samples = 0);

  int64_t longest_row() const;
  // From adapter.init_from, or else from the seed.
  std::vector<float> first_weights() const;
  // What a checkpoint must share with this job to be resumed.
  Json fingerprints(const WeightFiles& weights) const;

  JobSpec spec;
  ModelConfig model;
  LoraLayout lora;
  PreparedData data;
  RowOrder order;
  BaseModel base;
  std::optional<std::string> init_adapter_folder;
};

}  // namespace hone::trainer
