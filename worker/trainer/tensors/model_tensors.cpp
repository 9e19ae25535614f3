#include "worker/trainer/tensors/model_tensors.hpp"

#include <fmt/format.h>

#include <set>

#include "common/folder_digest.hpp"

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

}  // namespace

StoredTensors open_tensors(const fs::path& path) { return open_safetensors(path); }

bool holds_model_tensors(const fs::path& folder) {
  return fs::exists(folder / single_name) || fs::exists(folder / index_name);
}

StoredTensors open_model_tensors(const fs::path& folder) {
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

}  // namespace hone::trainer
