#include "worker/trainer/model/weight_files.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/hash.hpp"
#include "common/words.hpp"
#include "worker/trainer/model/weight_loading.hpp"
#include "worker/trainer/tensors/model_tensors.hpp"

namespace hone::trainer {
namespace {

Shape stored_shape(const WeightSlot& slot) {
  const Tensor& tensor = slot.tensor;
  if (slot.is_vector) return {tensor.cols};
  return slot.transposed ? Shape{tensor.cols, tensor.rows} : Shape{tensor.rows, tensor.cols};
}

}  // namespace

WeightFiles::WeightFiles(const fs::path& folder, const ModelConfig& config) {
  const StoredTensors stored = open_model_tensors(folder);
  const std::string_view root = config.family->names->root;
  Arena measured;
  const Weights layout(measured, config);
  for (const WeightSlot& slot : layout.slots()) {
    auto found = stored.find(slot.name);
    // A model saved without its head has no root in its names.
    if (found == stored.end() && slot.name.starts_with(root)) found = stored.find(slot.name.substr(root.size()));
    if (found == stored.end()) {
      throw Error(FailureClass::bad_config,
                  fmt::format("model: the weights in {} lack the tensor {}", folder.string(), slot.name),
                  "check that config.json belongs to them, and that this is a causal language model");
    }
    found->second.expect(stored_shape(slot), "config.json");
    tensors_.push_back(found->second);
  }
}

bool WeightFiles::exist_in(const fs::path& folder) { return holds_model_tensors(folder); }

std::string WeightFiles::fingerprint() const {
  Sha256 hash;
  for (const StoredTensor& tensor : tensors_) {
    std::string start(std::min<uint64_t>(tensor.bytes, 65536), '\0');
    tensor.file->read_at(tensor.offset, start);
    hash.update(start);
  }
  return hash.finish();
}

void WeightFiles::load(Backend& backend, const Weights& weights) const {
  load_weights(backend, tensors_, weights.slots());
}

}  // namespace hone::trainer
