#include "worker/trainer/merging/merge.hpp"

#include <algorithm>

#include "worker/trainer/generation/wording.hpp"
#include "worker/trainer/merging/merged_weights.hpp"

namespace hone::trainer {
namespace {

Json object_in(const fs::path& path) {
  const Json json = fs::exists(path) ? read_json_file(path) : Json();
  return json.is_object() ? json : Json::object();
}

void put_json(const fs::path& path, const Json& value) { write_file_atomically(path, dump_json(value, 2) + "\n"); }

DType merged_type(const SavedModel& saved, const std::string& precision) {
  if (precision != "auto") return activation_type(precision);
  const std::string& stored = saved.files.find(list_slots(saved.config).front().name)->dtype;
  return stored == "F32" ? DType::f32 : stored == "F16" ? DType::f16 : DType::bf16;
}

Json merged_config(const SavedModel& saved, DType dtype) {
  Json config = trained_config(saved.config, saved.adapter.value().layout.classes());
  config["torch_dtype"] = dtype == DType::f32 ? "float32" : dtype == DType::f16 ? "float16" : "bfloat16";
  if (config.contains("dtype")) config["dtype"] = config["torch_dtype"];
  if (saved.config.copies_head) config["tie_word_embeddings"] = false;
  return config;
}

// A template that the base did not come with ends its turns in a token that the base does not stop at.
void write_generation_config(const fs::path& folder, const SavedModel& saved) {
  const fs::path published = saved.folder / "generation_config.json";
  Json config = object_in(published);
  std::vector<int32_t> ends = eos_ids_in(config.contains("eos_token_id") ? config : saved.config.source);
  const Wording wording(saved.folder, saved.chat_template(), saved.settings.template_args);
  for (const int32_t id : wording.end_ids()) {
    if (std::ranges::count(ends, id) > 0) continue;
    ends.push_back(id);
    config["eos_token_id"] = ends;
  }
  if (!config.empty()) put_json(folder / published.filename(), config);
}

void write_tokenizer(const fs::path& folder, const SavedModel& saved) {
  for (const std::string_view name : tokenizer_file_names()) {
    const fs::path own = saved.adapter_folder.value() / name;
    const fs::path from = fs::exists(own) ? own : saved.folder / name;
    if (fs::exists(from)) write_file_atomically(folder / name, read_file(from));
  }
  const std::optional<std::string> source = saved.chat_template();
  if (source) write_file_atomically(folder / "chat_template.jinja", *source);
  // Some readers prefer this file's template, or know no other.
  Json config = object_in(folder / "tokenizer_config.json");
  if (config.empty()) return;
  config.erase("chat_template");
  if (source) config["chat_template"] = *source;
  put_json(folder / "tokenizer_config.json", config);
}

}  // namespace

void merge(const piped::Merge& request) {
  const SavedModel saved(request.model);
  if (saved.adapter.value().layout.is_xlora()) {
    throw Error(FailureClass::bad_config,
                "X-LoRA weighs its experts anew for each token, so no fixed weights compute what it does",
                "serve it with PEFT or `hone generate`, or merge one expert from its numbered folder");
  }
  const fs::path folder = request.folder;
  const DType dtype = merged_type(saved, request.precision);
  put_json(folder / "config.json", merged_config(saved, dtype));
  if (!saved.config.classifies) write_generation_config(folder, saved);
  write_tokenizer(folder, saved);
  write_base_settings(folder, {.template_args = saved.settings.template_args});
  // A model that transformers lacks comes with its own code, which its config names.
  for (const fs::path& path : fs::directory_iterator(saved.folder)) {
    if (saved.config.source.contains("auto_map") && path.extension() == ".py")
      write_file_atomically(folder / path.filename(), read_file(path));
  }
  write_merged_weights(folder / "model.safetensors", saved, dtype);
}

}  // namespace hone::trainer
