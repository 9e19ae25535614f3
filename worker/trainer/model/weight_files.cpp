#include "worker/trainer/model/weight_files.hpp"

#include <fmt/format.h>

#include "common/hash.hpp"
#include "worker/trainer/model/weight_loading.hpp"
#include "worker/trainer/tensors/model_tensors.hpp"

namespace hone::trainer {
namespace {

std::vector<std::string> published_names(const std::string& name, std::string_view root) {
  std::vector<std::string> names{name};
  // BERT's norms kept TensorFlow's words.
  if (name.ends_with("LayerNorm.weight")) names.push_back(name.substr(0, name.rfind('.')) + ".gamma");
  if (name.ends_with("LayerNorm.bias")) names.push_back(name.substr(0, name.rfind('.')) + ".beta");
  // A model saved without its head has no root in its names.
  for (size_t i = 0, count = names.size(); i < count && name.starts_with(root); ++i)
    names.push_back(names[i].substr(root.size()));
  return names;
}

StoredTensor stored_for(const WeightSlot& slot, const StoredTensors& stored, std::string_view root) {
  for (const std::string& name : published_names(slot.stored_as, root)) {
    const auto found = stored.find(name);
    if (found == stored.end()) continue;
    found->second.expect(slot.arrangement.stored_shape(slot.tensor.rows, slot.tensor.cols), "config.json");
    return found->second;
  }
  return {};
}

}  // namespace

WeightFiles::WeightFiles(const fs::path& folder, const ModelConfig& config, bool trains_pooler)
    : by_name_(open_model_tensors(folder)) {
  const TensorNames& names = *config.family->names;
  for (const WeightSlot& slot : list_slots(config)) {
    const StoredTensor& tensor = tensors_.emplace_back(stored_for(slot, by_name_, names.root));
    const bool of_pooler = config.has_pooler() && slot.name.starts_with(config.rooted(names.pooler));
    if (tensor.file) {
      by_name_[slot.name] = tensor;
    } else if (!of_pooler || !trains_pooler) {
      throw Error(FailureClass::bad_config,
                  fmt::format("model: the weights in {} lack the tensor {}", folder.string(), slot.name),
                  of_pooler ? "train a new pooler, with adapter.modules_to_save at [pooler] or adapter.type at full"
                            : "check that config.json belongs to them, and that this is a causal language model");
    }
  }
}

bool WeightFiles::exist_in(const fs::path& folder) { return holds_model_tensors(folder); }

std::string WeightFiles::fingerprint() const {
  Sha256 hash;
  for (const StoredTensor& tensor : tensors_) {
    if (!tensor.file) continue;
    std::string start(std::min<uint64_t>(tensor.bytes, 65536), '\0');
    tensor.file->read_at(tensor.offset, start);
    hash.update(start);
  }
  return hash.finish();
}

const StoredTensor* WeightFiles::find(const std::string& name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : &found->second;
}

void WeightFiles::load(Backend& backend, const Weights& weights) const {
  if (!tensors_.empty()) load_weights(backend, tensors_, weights.slots());
}

}  // namespace hone::trainer
