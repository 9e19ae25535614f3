#include "worker/trainer/checkpoint/checkpoint.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "proto/spec/keys.hpp"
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

// An update can overflow though the loss and the gradients before it were finite.
void require_finite_state(const Checkpoint& checkpoint) {
  const AdapterState& state = checkpoint.adapter;
  for (const std::vector<float>* values : {&state.weights, &state.first_moments, &state.second_moments}) {
    if (std::ranges::all_of(*values, [](float value) { return std::isfinite(value); })) continue;
    throw Error(FailureClass::diverged, fmt::format("the weights are not finite after step {}", checkpoint.step),
                "resume from an earlier checkpoint with a lower train.learning_rate");
  }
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
              "undo the change, or start a new run, with adapter.init_from to keep the weights");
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
                                    .updates = manifest.state.at("updates")},
                        .owes_evaluation = manifest.state.value("owes_evaluation", false)};
  if (manifest.state.contains("loss_scale")) {
    const Json& scale = manifest.state["loss_scale"];
    checkpoint.adapter.loss_scale = {scale.at("value"), scale.at("clean_steps")};
  }
  if (manifest.state.contains("best")) {
    const Json& best = manifest.state["best"];
    checkpoint.best = {best.at("step"), best.at("eval_loss"), gather_values(parameters, open(best_name))};
  }
  return checkpoint;
}

}  // namespace

void write_checkpoint(const fs::path& folder, const Checkpoint& checkpoint, const LoraLayout& layout,
                      const BaseModel& base) {
  require_finite_state(checkpoint);
  const fs::path staging = folder.string() + ".partial";
  fs::remove_all(staging);
  make_folders(staging);
  write_peft_adapter(staging, layout, checkpoint.adapter.weights, base);
  write_moments(staging / optimizer_name, checkpoint.adapter, layout.parameters());
  Json state = {{"updates", checkpoint.adapter.updates}, {"owes_evaluation", checkpoint.owes_evaluation}};
  if (const auto& scale = checkpoint.adapter.loss_scale)
    state["loss_scale"] = {{"value", scale->value}, {"clean_steps", scale->clean_steps}};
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

}  // namespace hone::trainer
