#include "worker/trainer/engine/job.hpp"

#include <fmt/format.h>

#include <set>

#include "common/hash.hpp"
#include "proto/spec/keys.hpp"
#include "worker/trainer/text/model_text.hpp"

namespace hone::trainer {
namespace {

// Fingerprints are shown when they differ, so these say what they can in words. Checkpoints keep them: never reword
// one.
std::string describe_rows(const Dataset& rows) {
  return fmt::format("{} rows of {} tokens ({})", rows.counts().rows, rows.counts().tokens,
                     rows.fingerprint().substr(0, 16));
}

std::string describe_trained(std::span<const Parameter> parameters) {
  Sha256 names;
  std::set<std::string> kinds;
  for (const Parameter& parameter : parameters) {
    names.update(parameter.name);
    const std::string module = parameter.name.substr(0, parameter.name.rfind(".lora_"));
    kinds.insert(module.substr(module.rfind('.') + 1));
  }
  return fmt::format("{} in {} tensors ({})", fmt::join(kinds, ", "), parameters.size(), names.finish().substr(0, 16));
}

}  // namespace

Job::Job(const piped::LocalJob& local, int samples)
    : spec(parse_spec(local.spec)),
      model(read_model_config(local.model_folder)),
      lora(model, spec.adapter),
      data(prepare_data(local, spec, {.vocabulary = model.vocabulary, .context = model.context}, samples)),
      order(data.train->counts().rows, spec),
      base{local.model_folder, local.model_id, local.model_revision, data.chat_template,
           standalone_tokenizer_config(local.model_folder)},
      init_adapter_folder(local.init_adapter_folder) {}

int64_t Job::longest_row() const {
  return std::max(data.train->counts().longest_row, data.eval ? data.eval->counts().longest_row : 0);
}

std::vector<float> Job::first_weights() const {
  if (!init_adapter_folder) return lora.first_weights(spec.seed);
  try {
    return read_peft_adapter(*init_adapter_folder, lora);
  } catch (const Error& error) {
    throw error.at("adapter.init_from");
  }
}

Json Job::fingerprints(const WeightFiles& weights) const {
  Json prints = {{"model", sha256(model.fingerprint() + weights.fingerprint())},
                 {"data.train", describe_rows(*data.train)},
                 {"adapter.targets", describe_trained(lora.parameters())}};
  // The best loss so far means nothing on other rows.
  if (spec.checkpoint.select == "best") prints["data.eval"] = describe_rows(*data.eval);
  prints.update(settings(spec, OnResume::refused));
  return prints;
}

}  // namespace hone::trainer
