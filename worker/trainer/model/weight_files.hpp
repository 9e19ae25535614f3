#pragma once

#include <functional>
#include <string>
#include <vector>

#include "worker/trainer/model/weights.hpp"
#include "worker/trainer/tensors/safetensors.hpp"

namespace hone::trainer {

// A model folder's tensors, matched with what its config calls for.
class WeightFiles {
 public:
  // Of a model that starts at random.
  WeightFiles() = default;
  // Reads only headers. Throws Error(bad_config) naming a missing shard, or a tensor that is missing or misshapen.
  // Encoders are often published without a pooler, so one that is trained may be missing.
  WeightFiles(const fs::path& folder, const ModelConfig& config, bool trains_pooler = false);

  static bool exist_in(const fs::path& folder);

  // Tells one set of weights from another without reading them all: a hash of the start of every tensor.
  // Sharding does not change it.
  std::string fingerprint() const;

  // By a slot's name, or by its own for a tensor that fills no slot. Null if there is none.
  const StoredTensor* find(const std::string& name) const;

  void load(Backend& backend, const Weights& weights) const;

 private:
  std::vector<StoredTensor> tensors_;  // In the order of Weights::slots. A missing one has no file.
  StoredTensors by_name_;
};

}  // namespace hone::trainer
