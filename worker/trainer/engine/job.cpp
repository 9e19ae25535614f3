#include "worker/trainer/engine/job.hpp"

#include <fmt/format.h>

#include "common/hash.hpp"
#include "proto/spec/keys.hpp"
#include "worker/trainer/text/model_text.hpp"

namespace hone::trainer {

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
  Sha256 trainable;
  for (const Parameter& parameter : lora.parameters()) trainable.update(parameter.name);
  Json prints = {{"model", sha256(model.fingerprint() + weights.fingerprint())},
                 {"data.train", data.train->fingerprint()},
                 {"adapter.targets", trainable.finish()}};
  // The best loss so far means nothing on other rows.
  if (spec.checkpoint.select == "best") prints["data.eval"] = data.eval->fingerprint();
  prints.update(settings(spec, OnResume::refused));
  return prints;
}

}  // namespace hone::trainer
