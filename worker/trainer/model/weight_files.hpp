#pragma once

#include <string>
#include <vector>

#include "worker/trainer/backend/backend.hpp"
#include "worker/trainer/model/weights.hpp"
#include "worker/trainer/tensors/safetensors.hpp"

namespace hone::trainer {

// A model folder's safetensors files, matched with what its config calls for.
class WeightFiles {
 public:
  // Reads only headers. Throws Error(bad_config) naming a missing shard, or a tensor that is missing or misshapen.
  WeightFiles(const fs::path& folder, const ModelConfig& config);

  static bool exist_in(const fs::path& folder);

  // Tells one set of weights from another without reading them all: a hash of the start of every tensor.
  // Sharding does not change it.
  std::string fingerprint() const;

  void load(Backend& backend, const Weights& weights) const;

 private:
  std::vector<StoredTensor> tensors_;  // In the order of Weights::slots.
};

}  // namespace hone::trainer
