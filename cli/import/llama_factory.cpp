// LLaMA-Factory's flat YAML, which names its data sets by their entries in dataset_info.json.

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "cli/import/document.hpp"
#include "cli/import/formats.hpp"
#include "cli/import/model.hpp"
#include "cli/import/peft.hpp"
#include "cli/import/rows.hpp"
#include "cli/import/training_arguments.hpp"
#include "common/words.hpp"

namespace hone::importing {
namespace {

constexpr const char* data_index_name = "dataset_info.json";

std::vector<std::string> comma_separated(const Node& node) {
  std::vector<std::string> words;
  for (const std::string& text : node.texts()) {
    std::istringstream parts(text);
    for (std::string part; std::getline(parts, part, ',');) {
      if (!trimmed(part).empty()) words.emplace_back(trimmed(part));
    }
  }
  return words;
}

void refuse_factory_methods(const Node& config) {
  if (!config["do_train"].flag()) {
    throw config["do_train"].refusal("it is not true, so the config trains nothing",
                                     "import a training config; hone generate and hone merge need none");
  }
  config["use_galore"].refuse_if_on("GaLore");
  config["use_apollo"].refuse_if_on("APOLLO");
  config["use_badam"].refuse_if_on("BAdam");
  config["use_adam_mini"].refuse_if_on("Adam-mini");
  config["use_muon"].refuse_if_on("Muon");
  config["use_llama_pro"].refuse_if_on("LLaMA Pro");
  config["pissa_init"].refuse_if_on("PiSSA");
  config["pref_ftx"].refuse_if_on("supervised term in DPO's loss");
  config["ref_model"].either(config["ref_model_adapters"]).refuse_if_on("reference but the base");
  for (const char* key : {"add_tokens", "add_special_tokens", "new_special_tokens"}) {
    config[key].refuse_if_on("way to add tokens to a vocabulary");
  }
}

std::string read_stage(const Node& config, Settings& job) {
  const Node stage = config["stage"];
  std::string name = stage.text("sft");
  if (name == "dpo") {
    const Node loss = config["pref_loss"];
    if (loss && !loss.is("sigmoid") && !loss.is("ipo")) {
      throw loss.refusal(fmt::format("hone has no {} loss", excerpt(loss.text())), "use sigmoid or ipo");
    }
    job.set("task", "dpo");
    job.copy("dpo.loss", loss);
    job.copy("dpo.beta", config["pref_beta"]);
    job.copy("dpo.label_smoothing", config["dpo_label_smoothing"]);
  } else if (name != "sft" && name != "pt") {
    const char* method = name == "ppo" ? "PPO" : name == "kto" ? "KTO" : name == "rm" ? "reward modelling" : nullptr;
    throw stage.refusal(fmt::format("hone has no {}", method != nullptr ? method : excerpt(name) + " stage"),
                        "use sft, pt or dpo");
  }
  return name;
}

void read_factory_adapter(const Node& config, Draft& draft) {
  Settings& job = draft.job();
  if (const Node bits = config["quantization_bit"]) {
    if (!bits.is(4) && !bits.is(8)) throw bits.refusal("hone quantises to 8 or 4 bits only", "use one of those");
    set_quantize(bits.is(4) ? "nf4" : "int8", bits, draft);
  }
  const Node type = config["finetuning_type"];
  if (type.is("full")) {
    job.set("adapter.type", "full");
    return;
  }
  if (type && !type.is("lora"))
    throw type.refusal(fmt::format("hone has no {} tuning", excerpt(type.text())), "use lora or full");
  job.copy("adapter.rank", config["lora_rank"], 8);
  job.copy("adapter.alpha", config["lora_alpha"], 2 * config["lora_rank"].count(8));
  job.copy("adapter.dropout", config["lora_dropout"]);
  job.copy("adapter.rslora", config["use_rslora"]);
  job.copy("adapter.lr_ratio", config["loraplus_lr_ratio"]);
  if (config["use_dora"].flag()) set_dora(config["use_dora"], job);
  const Node targets = config["lora_target"];
  job.set("adapter.targets", !targets || targets.is("all") ? Json("all-linear") : Json(comma_separated(targets)),
          targets);
  if (const Node whole = config["additional_target"]) job.set("adapter.modules_to_save", comma_separated(whole), whole);

  const Node earlier = config["adapter_name_or_path"];
  const std::vector<std::string> folders = comma_separated(earlier);
  if (folders.empty()) return;
  if (folders.size() > 1 || config["create_new_adapter"].flag()) {
    throw earlier.refusal("hone does not merge adapters into the base as it loads",
                          "merge them with hone merge, and give the result as --model");
  }
  job.set("adapter.init_from", draft.locate(folders.front()));
}

void read_factory_template(const Node& config, Settings& job) {
  const Node name = config["template"];
  if (name.is("chatml") || name.is("empty")) {
    job.set("data.chat_template", name.is("chatml") ? "chatml" : "none");
  } else if (name) {
    name.differs("hone uses the model's own chat template. For another, set data.chat_template to its file.");
  }
  if (const Node thinks = config["enable_thinking"])
    job.set("data.template_args", {{"enable_thinking", thinks.flag()}});
  if (config["mask_history"].flag()) job.set("data.train_on", "last");
  if (config["train_on_prompt"].flag()) job.set("data.train_on", "all");
}

// The entries of dataset_info.json that a job names.
class DataIndex {
 public:
  DataIndex(Node config, std::string stage, Draft& draft)
      : config_(std::move(config)),
        stage_(std::move(stage)),
        draft_(draft),
        file_(find_index()),
        entries_(read_document(file_)) {}

  std::vector<std::string> files(const Node& names) {
    std::vector<std::string> found;
    for (const std::string& name : comma_separated(names)) found.push_back(rows_of(open_entry(names, name)));
    return found;
  }

  // How to read rows that --data gives in place of theirs.
  void read_columns(const Node& names) {
    for (const std::string& name : comma_separated(names)) open_entry(names, name);
  }

  const Settings& reading() const { return mixture_.reading(); }

 private:
  fs::path find_index() const {
    const Node folder = config_["dataset_dir"];
    const fs::path given = draft_.request().data / data_index_name;
    if (std::error_code absent; !draft_.request().data.empty() && fs::exists(given, absent)) {
      folder.drop("--data replaces it.");
      return fs::absolute(given);
    }
    std::optional<fs::path> file = draft_.find(fs::path(folder.text("data")) / data_index_name);
    if (!file && !folder) file = draft_.find(data_index_name);
    if (file) return *file;
    throw config_["dataset"].refusal(fmt::format("{} was not found", data_index_name), "give its folder as --data");
  }

  Node open_entry(const Node& names, const std::string& name) {
    if (!entries_.contains(name)) {
      std::vector<std::string> known;
      for (const auto& entry : entries_.items()) known.push_back(entry.key());
      const std::optional<std::string> meant = nearest(name, known);
      throw names.refusal(fmt::format("{} has no {}", file_.string(), excerpt(name)),
                          meant ? "use " + excerpt(*meant) : "add an entry for it");
    }
    Node entry = draft_.open({{name, entries_[name]}}, fmt::format("{}:", data_index_name))[name];
    mixture_.add(entry, reading_of(entry));
    return entry;
  }

  Settings reading_of(const Node& entry) const {
    const Node columns = entry["columns"];
    for (const char* medium : {"images", "videos", "audios"}) {
      if (columns[medium]) throw columns[medium].refusal("hone trains on text only", "use a data set of text");
    }
    if (const bool ranks = entry["ranking"].flag(); ranks != (stage_ == "dpo")) {
      throw entry.refusal(ranks ? "it holds preferences, and the stage is not dpo" : "it holds no preferences",
                          "use a data set that suits the stage");
    }
    Settings reading;
    const auto take = [&](const char* theirs, const char* role) {
      if (columns[theirs]) name_column(role, columns[theirs].text(), reading);
    };
    if (stage_ == "pt") {
      reading.set("data.columns", {{"text", columns["prompt"].text("instruction")}});
      return reading;
    }
    for (const char* role : {"system", "tools", "chosen", "rejected"}) take(role, role);
    if (entry["formatting"].is("sharegpt") || entry["formatting"].is("openai")) {
      take("messages", "messages");
      expect_tags(entry["tags"]);
      return reading;
    }
    entry["formatting"].is("alpaca");
    take("prompt", "prompt");
    take("query", "input");
    take("response", "completion");
    columns["history"].is("history");
    columns["query"].differs("hone puts a blank line between an instruction and its input, not one line break.");
    return reading;
  }

  static void expect_tags(const Node& tags) {
    expect_tag(tags["role_tag"], {"role", "from"});
    expect_tag(tags["content_tag"], {"content", "value"});
    expect_tag(tags["user_tag"], {"user", "human"});
    expect_tag(tags["assistant_tag"], {"assistant", "gpt"});
    expect_tag(tags["system_tag"], {"system"});
    expect_tag(tags["function_tag"], {"function_call"});
    expect_tag(tags["observation_tag"], {"observation", "tool"});
  }

  std::string rows_of(const Node& entry) {
    const Node most = config_["max_samples"];
    if (!entry["hf_hub_url"]) {
      if (!entry["file_name"]) {
        throw entry.refusal("it is neither a file nor on Hugging Face's hub", "download it, and give its file_name");
      }
      if (most) most.differs("hone reads the whole of a local file. Shorten the file, or set train.steps.");
      return local_rows((file_.parent_path() / entry["file_name"].text()).string(), draft_);
    }
    DataSet wanted{entry["hf_hub_url"].text(), entry["split"].text("train")};
    if (most) wanted.split += fmt::format("[:{:.0f}]", most.count());
    if (entry["subset"]) wanted.options["name"] = entry["subset"].text();
    if (entry["folder"]) wanted.options["data_dir"] = entry["folder"].text();
    return export_rows(wanted, draft_);
  }

  Node config_;
  std::string stage_;
  Draft& draft_;
  fs::path file_;
  Json entries_;
  Mixture mixture_;
};

void read_factory_data(const Node& config, const std::string& stage, Draft& draft) {
  Settings& job = draft.job();
  const Node names = config["dataset"];
  if (comma_separated(names).empty()) throw names.refusal("it is missing", "name an entry of dataset_info.json");
  DataIndex index(config, stage, draft);
  if (replace_rows(names, draft, job)) {
    index.read_columns(names);
  } else {
    job.set("data.train", index.files(names));
  }
  if (const Node held_out = config["eval_dataset"]) {
    job.set("data.eval", index.files(held_out));
  } else {
    read_held_out(config["val_size"], job);
  }
  job.merge(index.reading());

  const Node length = config["cutoff_len"];
  job.copy("data.max_length", length, 2048);
  if (const Node packing = config["packing"]; packing.flag(stage == "pt")) {
    packing.differs(
        "LLaMA-Factory's batch counts blocks of cutoff_len tokens. hone's counts rows, and a longer row is "
        "cut: split long texts, and set train.batch_size for as many tokens a step.");
  } else {
    length.differs("hone keeps the start of a longer row; LLaMA-Factory shortens both its prompt and its answer.");
  }
  if (stage != "pt") read_factory_template(config, job);
}

}  // namespace

void read_llama_factory(const Node& config, Draft& draft) {
  read_model(config["model_name_or_path"], draft);
  read_revision(config["model_revision"], draft);
  const std::string stage = read_stage(config, draft.job());
  refuse_factory_methods(config);
  read_factory_adapter(config, draft);
  read_factory_data(config, stage, draft);
  read_training_arguments(config, draft);
}

}  // namespace hone::importing
