#include "worker/trainer/checkpoint/checkpoint.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "worker/trainer/adapters/parameter_files.hpp"

namespace hone::trainer {
namespace {

constexpr const char* optimizer_name = "optimizer.safetensors";
constexpr const char* best_name = "best.safetensors";
constexpr const char* first_suffix = ".exp_avg";  // PyTorch's names for the two moments.
constexpr const char* second_suffix = ".exp_avg_sq";

void write_moments(const fs::path& path, const AdapterState& state, std::span<const Parameter> parameters) {
  std::vector<NamedValues> moments = name_values(parameters, state.first_moments, first_suffix);
  std::ranges::move(name_values(parameters, state.second_moments, second_suffix), std::back_inserter(moments));
  write_safetensors(path, moments);
}

void check_same_job(const fs::path& folder, const Manifest& manifest, const Json& fingerprints) {
  if (manifest.format > checkpoint_format) {
    throw Error(FailureClass::bad_config,
                fmt::format("{} has format {}, from a newer hone", folder.string(), manifest.format), "upgrade hone");
  }
  const std::vector<std::string> changes = list_changes(manifest.fingerprints, fingerprints);
  if (changes.empty()) return;
  throw Error(FailureClass::bad_config,
              fmt::format("{} belongs to another job: {}", folder.string(), fmt::join(changes, "; ")),
              "undo the change, or train into a new folder, with adapter.init_from to keep the weights");
}

Checkpoint read_state(const fs::path& folder, const Manifest& manifest, std::span<const Parameter> parameters) {
  const auto open = [&](const char* name) { return open_safetensors(folder / name, FailureClass::checkpoint); };
  const StoredTensors moments = open(optimizer_name);
  Checkpoint checkpoint{.step = manifest.step,
                        .fingerprints = manifest.fingerprints,
                        .plan = manifest.plan,
                        .adapter = {.weights = gather_values(parameters, open(adapter_weights_name)),
                                    .first_moments = gather_values(parameters, moments, first_suffix),
                                    .second_moments = gather_values(parameters, moments, second_suffix),
                                    .updates = manifest.state.at("updates")}};
  if (manifest.state.contains("best")) {
    const Json& best = manifest.state["best"];
    checkpoint.best = {best.at("step"), best.at("eval_loss"), gather_values(parameters, open(best_name))};
  }
  return checkpoint;
}

// Hashes are cut to the length at which people compare them.
std::string shown_value(const Json& value) {
  if (!value.is_string()) return dump_json(value);
  const auto& text = value.get_ref<const std::string&>();
  return text.size() == 64 && text.find(' ') == std::string::npos ? text.substr(0, 12) : text;
}

}  // namespace

void write_checkpoint(const fs::path& folder, const Checkpoint& checkpoint, const LoraLayout& layout,
                      const BaseModel& base) {
  const fs::path staging = folder.string() + ".partial";
  fs::remove_all(staging);
  make_folders(staging);
  write_peft_adapter(staging, layout, checkpoint.adapter.weights, base);
  write_moments(staging / optimizer_name, checkpoint.adapter, layout.parameters());
  Json state = {{"updates", checkpoint.adapter.updates}};
  if (const auto& best = checkpoint.best) {
    write_safetensors(staging / best_name, name_values(layout.parameters(), best->weights));
    state["best"] = {{"step", best->step}, {"eval_loss", best->eval_loss}};
  }
  const Manifest manifest{.step = checkpoint.step,
                          .files = digest_folder(staging),
                          .fingerprints = checkpoint.fingerprints,
                          .plan = checkpoint.plan,
                          .state = state};
  write_file_atomically(staging / manifest_name, dump_json(manifest, 2) + "\n");
  fs::remove_all(folder);  // Left by a try that failed only in syncing it.
  rename_durably(staging, folder);
}

Checkpoint read_checkpoint(const fs::path& folder, const Json& fingerprints, const LoraLayout& layout) {
  if (!fs::exists(folder / manifest_name)) {
    throw Error(FailureClass::checkpoint, fmt::format("{} has no {}", folder.string(), manifest_name),
                "use an earlier checkpoint");
  }
  try {
    const Manifest manifest = read_json_file(folder / manifest_name, FailureClass::checkpoint);
    check_same_job(folder, manifest, fingerprints);
    verify_folder(folder, manifest.files);
    return read_state(folder, manifest, layout.parameters());
  } catch (const Json::exception&) {
    throw Error(FailureClass::checkpoint, fmt::format("the manifest of {} is damaged", folder.string()),
                "use an earlier checkpoint");
  }
}

std::vector<std::string> list_changes(const Json& before, const Json& now) {
  std::vector<std::string> changes;
  for (const auto& [key, value] : now.items()) {
    // A key that the checkpoint lacks came with a later release.
    if (!before.contains(key) || before[key] == value) continue;
    changes.push_back(fmt::format("{} was {} and is now {}", key, shown_value(before[key]), shown_value(value)));
  }
  return changes;
}

}  // namespace hone::trainer
