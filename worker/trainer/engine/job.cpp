#include "worker/trainer/engine/job.hpp"

#include <fmt/format.h>

#include <ranges>
#include <set>

#include "common/hash.hpp"
#include "proto/spec/adapters.hpp"
#include "proto/spec/keys.hpp"
#include "worker/trainer/adapters/first_weights.hpp"
#include "worker/trainer/adapters/peft.hpp"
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
    const std::string module =
        parameter.name.substr(0, std::min(parameter.name.rfind(".lora_"), parameter.name.rfind('.')));
    kinds.insert(module.substr(module.rfind('.') + 1));
  }
  return fmt::format("{} in {} tensors ({})", fmt::join(kinds, ", "), parameters.size(), names.finish().substr(0, 16));
}

// The model as this job's task and adapter need it.
ModelConfig model_for(const piped::LocalJob& local, const JobSpec& job) {
  ModelConfig model = read_model_config(local.model_folder, job.config_overrides);
  const std::vector<JobSpec> listed = adapter_specs(job);
  const JobSpec& spec = listed.empty() ? job : listed.front();
  model.classifies = spec.task == "classification";
  if (model.family->encoder && !model.classifies) {
    throw Error(
        FailureClass::bad_config,
        fmt::format("task: a {} model reads whole texts and cannot learn to write them", model.family->model_type),
        "set task to classification, or use a causal language model");
  }
  model.copies_head = unties_head(model, spec.adapter);
  return model;
}

}  // namespace

Member::Member(const piped::LocalJob& local, const ModelConfig& model, int samples)
    : spec(parse_spec(local.spec)),
      data(prepare_data(local, spec, {model.vocabulary, model.context, model.classes}, samples)),
      adapter(model, spec, local.expert_folders, data.classes,
              {local.model_folder,
               local.model_id,
               local.model_revision,
               data.chat_template,
               standalone_tokenizer_config(local.model_folder),
               {spec.config_overrides, spec.data.template_args, spec.data.chat_template == "none"}}),
      order(data.train->counts().rows, spec),
      init_adapter_folder(local.init_adapter_folder) {
  if (spec.generation.samples + spec.generation.scored_rows > 0)
    quiz = std::make_shared<Quiz>(data, spec, local.model_folder, model.context);
}

Question Member::question(const ModelConfig& model) const {
  if (model.classifies) return model.family->encoder ? Question::class_first : Question::class_last;
  return spec.task == "dpo" ? Question::preference : Question::next_tokens;
}

int64_t Member::longest_row() const {
  return std::max(data.train->counts().longest_row, data.eval ? data.eval->counts().longest_row : 0);
}

std::string key_of(const Member& member, std::string_view key) {
  return member.name ? fmt::format("adapters[{}].{}", *member.name, key) : std::string(key);
}

Job::Job(const piped::LocalJob& local, int samples) : spec(parse_spec(local.spec)), model(model_for(local, spec)) {
  if (local.adapters.empty()) members.emplace_back(local, model, samples);
  for (const piped::LocalJob& listed : local.adapters) {
    try {
      Member& member = members.emplace_back(listed, model, members.empty() ? samples : 0);
      member.name = member.spec.name;
    } catch (const Error& error) {
      throw error.at(fmt::format("adapters[{}]", members.size()));
    }
  }
}

int64_t Job::longest_row() const { return std::ranges::max(members | std::views::transform(&Member::longest_row)); }

int64_t Job::total_steps() const {
  int64_t steps = 0;
  for (const Member& member : members) steps = std::max(steps, member.order.total_steps());
  return steps;
}

int64_t Job::rows_per_step() const {
  int64_t rows = 0;
  for (const Member& member : members) rows += member.spec.train.batch_size;
  return rows;
}

bool Job::has_dropout() const {
  return std::ranges::any_of(members, [](const Member& member) {
    return member.spec.adapter.dropout > 0 || member.adapter.layout.is_xlora();
  });
}

int64_t Job::trainable_parameters() const {
  int64_t count = 0;
  for (const Member& member : members) count += total_size(member.adapter.layout.parameters());
  return count;
}

WeightFiles Job::open_weights() const {
  return spec.weights == "random" ? WeightFiles()
                                  : WeightFiles(base().folder, model, trains_pooler(model, first().spec.adapter));
}

ValueSource Job::first_weights(const Member& member, const WeightFiles& files) const {
  if (!member.init_adapter_folder) return fresh_weights(member.adapter.layout, model, files, spec.seed);
  try {
    return source_of(read_peft_adapter(*member.init_adapter_folder, member.adapter.layout));
  } catch (const Error& error) {
    throw error.at(key_of(member, "adapter.init_from"));
  }
}

std::vector<AdapterPlace> Job::places() const {
  std::vector<AdapterPlace> places;
  places.reserve(members.size());
  for (const Member& member : members) places.push_back({member.name, &member.adapter});
  return places;
}

Json Job::settings(OnResume kind) const {
  Json values = Json::object();
  for (const Member& member : members) {
    const Json own = hone::settings(member.spec, kind);
    for (const Key& key : spec_keys()) {
      const std::string path(key.path);
      if (own.contains(path)) values[is_entry_key(key) ? key_of(member, path) : path] = own[path];
    }
  }
  return values;
}

Json Job::fingerprints(const WeightFiles& weights) const {
  Json prints = {{"model", sha256(model.fingerprint() + weights.fingerprint())},
                 {"adapters", adapter_names(spec.document)}};
  for (const Member& member : members) {
    prints[key_of(member, "data.train")] = describe_rows(*member.data.train);
    prints[key_of(member, "adapter.targets")] = describe_trained(member.adapter.layout.parameters());
    // The best loss so far means nothing on other rows.
    if (spec.checkpoint.select == "best") prints[key_of(member, "data.eval")] = describe_rows(*member.data.eval);
    if (model.classifies) prints[key_of(member, "data.classes")] = member.data.classes;
    if (member.adapter.layout.is_xlora()) prints["adapter.experts"] = member.adapter.experts.fingerprint();
  }
  prints.update(settings(OnResume::refused));
  return prints;
}

}  // namespace hone::trainer
