// Axolotl's flat YAML.

#include <fmt/format.h>

#include <algorithm>

#include "cli/import/formats.hpp"
#include "cli/import/model.hpp"
#include "cli/import/peft.hpp"
#include "cli/import/rows.hpp"
#include "cli/import/training_arguments.hpp"
#include "common/words.hpp"

namespace hone::importing {
namespace {

// Stanford Alpaca's prompt, in its forms with and without an input.
constexpr const char* alpaca_prompt =
    "Below is an instruction that describes a task{% if input %}, paired with an input that provides further "
    "context{% endif %}. Write a response that appropriately completes the request.\n\n"
    "### Instruction:\n{{ instruction }}\n\n"
    "{% if input %}\n### Input:\n{{ input }}\n\n{% endif %}\n"
    "### Response:{{ '\\n' }}";

void refuse_axolotl_methods(const Node& config) {
  config["reward_model"].refuse_if_on("reward modelling");
  config["process_reward_model"].refuse_if_on("reward modelling");
  config["pretraining_dataset"].refuse_if_on("streamed data sets");
  config["processor_type"].refuse_if_on("images or audio");
  config["gptq"].refuse_if_on("GPTQ weights");
  config["relora"].either(config["relora_steps"]).refuse_if_on("ReLoRA");
  config["lisa_n_layers"].refuse_if_on("LISA");
  config["unfrozen_parameters"].refuse_if_on("training of chosen parameters only");
  config["peft_layers_to_transform"].refuse_if_on("adapters on chosen layers only");
  config["tokens"].refuse_if_on("way to add tokens to a vocabulary");
}

void read_axolotl_adapter(const Node& config, Draft& draft) {
  Settings& job = draft.job();
  if (config["load_in_4bit"].flag()) set_quantize("nf4", config["load_in_4bit"], draft);
  if (config["load_in_8bit"].flag()) set_quantize("int8", config["load_in_8bit"], draft);
  const Node kind = config["adapter"];
  if (!kind) {
    job.set("adapter.type", "full");
    return;
  }
  if (!kind.is("lora") && !kind.is("qlora")) {
    throw kind.refusal(fmt::format("hone has no {} adapters", excerpt(kind.text())), "use lora or qlora");
  }
  if (kind.is("qlora") && job.get("quantize").is_null()) set_quantize("nf4", kind, draft);
  job.set("adapter.rank", config["lora_r"].count(), config["lora_r"]);
  job.set("adapter.alpha", config["lora_alpha"].number(), config["lora_alpha"]);
  job.copy("adapter.dropout", config["lora_dropout"]);
  job.copy("adapter.rslora", config["peft_use_rslora"]);
  job.copy("adapter.lr_ratio", config["loraplus_lr_ratio"]);
  job.copy("adapter.modules_to_save", config["lora_modules_to_save"]);
  if (config["peft_use_dora"].flag()) set_dora(config["peft_use_dora"], job);
  if (const Node first = config["lora_model_dir"]) job.set("adapter.init_from", draft.locate(first.text()));
  if (const Node targets = config["lora_target_modules"]; config["lora_target_linear"].flag()) {
    job.set("adapter.targets", "all-linear");
    targets.drop("lora_target_linear covers every projection. To train embeddings, use adapter.modules_to_save.");
  } else if (targets) {
    job.copy("adapter.targets", targets);
  } else {
    targets.differs("With none given, PEFT picks a few for each family; hone adapts every projection.");
  }
}

void read_axolotl_preference(const Node& config, Settings& job) {
  const Node method = config["rl"];
  if (!method) return;
  if (!method.is("dpo") && !method.is("ipo")) {
    throw method.refusal(fmt::format("hone has no {} training", excerpt(method.text())), "use dpo or ipo");
  }
  job.set("task", "dpo");
  if (method.is("ipo")) job.set("dpo.loss", "ipo");
  job.copy("dpo.beta", config["rl_beta"].either(config["dpo_beta"]));
  job.copy("dpo.label_smoothing", config["dpo_label_smoothing"]);
}

void read_axolotl_template(const Node& set, const Node& config, Draft& draft, Settings& reading) {
  const Node name = set["chat_template"].either(config["chat_template"]);
  if (const Node source = set["chat_template_jinja"].either(config["chat_template_jinja"])) {
    if (source.text().find('{') != std::string::npos) {
      throw source.refusal("hone takes a chat template as a file", "save it in one, and give that file's path here");
    }
    name.is("jinja");
    reading.set("data.chat_template", draft.locate(source.text()));
  } else if (name.is("chatml")) {
    reading.set("data.chat_template", "chatml");
  } else if (name && !name.is("tokenizer_default")) {
    name.differs("hone uses the model's own chat template. For another, set data.chat_template to its file.");
  }
}

void read_axolotl_chat(const Node& set, Settings& reading) {
  name_column("messages", set["field_messages"].text("messages"), reading);
  name_column("tools", set["field_tools"].text("tools"), reading);
  expect_tag(set["message_property_mappings"]["role"].either(set["message_field_role"]), {"role", "from"});
  expect_tag(set["message_property_mappings"]["content"].either(set["message_field_content"]), {"content", "value"});
  if (const Node roles = set["roles_to_train"]; roles && !roles.is(Json::array({"assistant"}))) {
    roles.differs("hone learns the assistant's turns; see data.train_on.");
  }
  if (const Node ends = set["train_on_eos"]; ends && !ends.is("turn")) {
    ends.differs("hone learns the end token of each turn that it learns.");
  }
}

Settings read_axolotl_reading(const Node& set, const Node& config, Draft& draft) {
  Settings reading;
  const Node type = set["type"];
  if (type.is("chat_template") || type.is("sharegpt") || type.is("chat_template.default")) {
    read_axolotl_chat(set, reading);
    read_axolotl_template(set, config, draft, reading);
    name_column("chosen", set["field_chosen"].text("chosen"), reading);
    name_column("rejected", set["field_rejected"].text("rejected"), reading);
  } else if (type.is("alpaca")) {
    reading.set("data.chat_template", "none");
    reading.set("data.prompt_template", alpaca_prompt);
  } else if (type.is("completion")) {
    reading.set("data.columns", {{"text", set["field"].text("text")}});
    reading.set("data.overlong", "cut");
    type.differs("hone cuts a long text at data.max_length; Axolotl makes further rows of the rest.");
  } else if (type) {
    throw type.refusal(
        fmt::format("hone does not know {}", type.is_mapping() ? "custom formats" : excerpt(type.text())),
        fmt::format("add {}=alpaca or chat_template, and write your prompt as data.prompt_template in "
                    "the spec",
                    type.path()));
  }
  return reading;
}

std::vector<std::string> axolotl_files(const Node& set, Draft& draft) {
  const std::string path = set["path"].text();
  const Node listed = set["data_files"];
  constexpr std::array loaders{"json", "csv", "parquet", "arrow", "text"};
  const bool is_loader = std::ranges::count(loaders, path) > 0;
  if (is_loader || names_a_file(path) || draft.find(path)) {
    set["split"].is("train");
    set["ds_type"].drop("hone tells a file's kind by its name and content.");
    std::vector<std::string> files = listed ? listed.texts() : std::vector{path};
    for (std::string& file : files) file = local_rows(file, draft);
    return files;
  }
  DataSet wanted{path, set["split"].either(set["train_on_split"]).text("train")};
  for (const char* option : {"name", "revision"}) {
    if (set[option]) wanted.options[option] = set[option].text();
  }
  if (listed) wanted.options["data_files"] = listed.texts();
  return {export_rows(wanted, draft)};
}

void read_axolotl_data(const Node& config, Draft& draft) {
  Settings& job = draft.job();
  job.copy("data.max_length", config["sequence_len"], 512);
  const Node excess = config["excess_length_strategy"];
  excess.is("drop");
  job.set("data.overlong", excess.is("truncate") ? "cut" : excess.is("raise") ? "error" : "drop");
  if (config["train_on_inputs"].flag()) job.set("data.train_on", "all");
  if (config["sample_packing"].flag()) {
    config["sample_packing"].differs(
        "Axolotl's batch counts sequences packed to sequence_len, and hone's counts rows. For "
        "as many tokens a step, multiply train.batch_size by the rows that fit in one.");
  }

  if (config["datasets"].items().empty()) throw config["datasets"].refusal("there are none", "list at least one");
  Mixture mixture;
  for (const auto& [list, key] : {std::pair("datasets", "data.train"), std::pair("test_datasets", "data.eval")}) {
    std::vector<std::string> files;
    for (const Node& set : config[list].items()) {
      mixture.add(set, read_axolotl_reading(set, config, draft));
      if (std::string_view(list) == "datasets" && replace_rows(set["path"], draft, job)) continue;
      std::ranges::copy(axolotl_files(set, draft), std::back_inserter(files));
    }
    if (!files.empty()) job.set(key, files);
  }
  job.merge(mixture.reading());
  if (job.get("data.eval").is_null()) read_held_out(config["val_set_size"], job);
}

void read_axolotl_training(const Node& config, Draft& draft) {
  Settings& job = draft.job();
  job.set("train.learning_rate", config["learning_rate"].number(), config["learning_rate"]);
  read_training_arguments(config, draft,
                          {"micro_batch_size", 1, "num_epochs", 1, "optimizer", "lr_scheduler", "cosine"});
  if (job.get("train.schedule") == "cosine") job.copy("train.min_lr_ratio", config["cosine_min_lr_ratio"]);
  if (!config["warmup_steps"] && !config["warmup_ratio"] && !config["lr_scheduler"].is("constant")) {
    job.set("train.warmup_ratio", 0.03);
    config["warmup_ratio"].differs(
        "With none given, both warm up for 3% of the run, but Axolotl for 100 steps at most.");
  }
  note_epoch_interval(config["evals_per_epoch"], true);
  note_epoch_interval(config["saves_per_epoch"], false);
}

}  // namespace

void read_axolotl(const Node& config, Draft& draft) {
  read_model(config["base_model"], draft);
  read_revision(config["revision_of_model"], draft);
  read_config_overrides(config["overrides_of_model_config"].either(config["model_config"]), draft);
  refuse_axolotl_methods(config);
  read_axolotl_adapter(config, draft);
  read_axolotl_preference(config, draft.job());
  read_axolotl_data(config, draft);
  read_axolotl_training(config, draft);
}

}  // namespace hone::importing
