#include "worker/trainer/model/weight_files.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "common/folder_digest.hpp"
#include "common/hash.hpp"
#include "common/words.hpp"
#include "worker/trainer/model/weight_loading.hpp"

namespace hone::trainer {
namespace {

constexpr const char* single_name = "model.safetensors";
constexpr const char* index_name = "model.safetensors.index.json";

std::set<std::string> shard_names(const fs::path& index_path) {
  const auto bad_index = [&](std::string_view how) {
    return Error(FailureClass::bad_config, fmt::format("{} {}", index_path.string(), how), "download it again");
  };
  const auto index = nlohmann::json::parse(read_file(index_path), nullptr, false);
  if (!index.is_object() || !index.contains("weight_map")) throw bad_index("is not JSON with a weight_map");
  std::set<std::string> names;
  for (const nlohmann::json& name : index["weight_map"]) {
    if (!name.is_string() || !is_plain_file_name(name.get<std::string>())) {
      throw bad_index("names a shard that is not a file beside it");
    }
    names.insert(name.get<std::string>());
  }
  return names;
}

StoredTensors open_shards(const fs::path& folder) {
  if (fs::exists(folder / single_name)) return open_safetensors(folder / single_name);
  if (!fs::exists(folder / index_name)) {
    const bool pickled =
        fs::exists(folder / "pytorch_model.bin") || fs::exists(folder / "pytorch_model.bin.index.json");
    throw Error(FailureClass::bad_config, fmt::format("model: {} holds no {}", folder.string(), single_name),
                pickled ? "convert its .bin weights by loading them in transformers and calling save_pretrained"
                        : "put the model's safetensors files beside its config.json");
  }
  StoredTensors tensors;
  for (const std::string& name : shard_names(folder / index_name)) {
    if (!fs::exists(folder / name)) {
      throw Error(FailureClass::bad_config, fmt::format("model: {} lacks the shard {}", folder.string(), name),
                  "finish downloading or copying the model");
    }
    tensors.merge(open_safetensors(folder / name));
  }
  return tensors;
}

Shape stored_shape(const WeightSlot& slot) {
  const Tensor& tensor = slot.tensor;
  if (slot.is_vector) return {tensor.cols};
  return slot.transposed ? Shape{tensor.cols, tensor.rows} : Shape{tensor.rows, tensor.cols};
}

}  // namespace

WeightFiles::WeightFiles(const fs::path& folder, const ModelConfig& config) {
  const StoredTensors stored = open_shards(folder);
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

bool WeightFiles::exist_in(const fs::path& folder) {
  return fs::exists(folder / single_name) || fs::exists(folder / index_name);
}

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
