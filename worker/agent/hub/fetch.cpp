#include "worker/agent/hub/fetch.hpp"

#include <spdlog/spdlog.h>
#include <strings.h>

#include <array>

#include "common/environment.hpp"
#include "common/folder_digest.hpp"
#include "common/folders.hpp"
#include "worker/agent/hub/cache.hpp"
#include "worker/agent/hub/remote.hpp"

namespace hone::agent {
namespace {

constexpr const char* config_name = "config.json";
constexpr const char* tokenizer_name = "tokenizer.json";
constexpr std::string_view template_folder = "additional_chat_templates/";

// Fetched in this order and before any weights, so a snapshot that has its config has the rest.
constexpr std::array small_files{
    tokenizer_name,        "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
    "chat_template.jinja", "chat_template.json",    "generation_config.json",  config_name};

// What a model with no tokenizer.json has instead.
constexpr std::array vocabulary_files{"vocab.txt", "vocab.json", "merges.txt", "tokenizer.model"};

// Only the first that a model has is fetched, which is the one that the trainer opens.
constexpr std::array weight_files{"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin",
                                  "pytorch_model.bin.index.json"};

template <class Has>
std::optional<std::string> first_weights(const Has& has) {
  const auto found = std::ranges::find_if(weight_files, has);
  return found == weight_files.end() ? std::nullopt : std::optional<std::string>(*found);
}

bool hub_is_offline() {
  const std::string value = variable("HF_HUB_OFFLINE").value_or(variable("TRANSFORMERS_OFFLINE").value_or(""));
  return std::ranges::any_of(std::array{"1", "on", "yes", "true"},
                             [&](const char* word) { return ::strcasecmp(value.c_str(), word) == 0; });
}

std::set<std::string> shards_of(const fs::path& index) {
  // Json's ordered objects would take quadratic time over a large model's tensor names.
  const auto parsed = nlohmann::json::parse(read_file(index), nullptr, false);
  std::set<std::string> shards;
  if (parsed.contains("weight_map")) {
    for (const auto& shard : parsed["weight_map"]) shards.insert(shard.is_string() ? shard.get<std::string>() : "");
  }
  if (shards.empty() || !std::ranges::all_of(shards, is_plain_file_name)) {
    throw Error(FailureClass::bad_config, fmt::format("{} does not list the files beside it", index.string()),
                "use another revision of the model");
  }
  return shards;
}

class ModelFetch {
 public:
  ModelFetch(const HubId& id, const FetchOptions& options)
      : id_(id), options_(options), cache_(id.name), remote_(id, options.stop) {}

  Snapshot run() {
    const std::optional<std::string> cached = cache_.commit_of(id_.revision);
    const bool usable = cached && is_usable(*cached);
    if (usable && (hub_is_offline() || (is_commit(id_.revision) && is_complete(*cached)))) return snapshot(*cached);
    if (hub_is_offline()) {
      throw Error(FailureClass::environment,
                  fmt::format("HF_HUB_OFFLINE is set, and {} does not hold all of {}@{}", cache_.root().string(),
                              id_.name, id_.revision),
                  "unset it, or run `hone fetch` where the hub can be reached");
    }
    try {
      return download(remote_.list(usable));
    } catch (const Error& error) {
      if (!usable || error.failure_class() != FailureClass::network) throw;
      spdlog::warn("using the cached copy of {}: {}", id_.name, error.cause());
      return snapshot(*cached);
    }
  }

 private:
  Snapshot snapshot(const std::string& commit) const { return {cache_.snapshot(commit), commit}; }

  bool is_usable(const std::string& commit) const {
    const auto has = [&](const std::string& file) { return cache_.has(commit, file); };
    if (!has(config_name)) return false;
    if (!options_.weights) return true;
    const std::optional<std::string> weights = first_weights(has);
    if (!weights) return false;
    return !weights->ends_with(".json") || std::ranges::all_of(shards_of(cache_.snapshot(commit) / *weights), has);
  }

  // Another program may have fetched the weights and left out the tokenizer or the template.
  bool is_complete(const std::string& commit) const {
    const auto is_settled = [&](const char* file) {
      return cache_.has(commit, file) || cache_.knows_absent(commit, file);
    };
    return std::ranges::all_of(small_files, is_settled) &&
           (cache_.has(commit, tokenizer_name) || std::ranges::all_of(vocabulary_files, is_settled));
  }

  // The file that holds the weights or lists their shards.
  std::string choose_weights(const HubListing& listing) const {
    if (!listing.files.contains(config_name)) {
      throw Error(FailureClass::bad_config, fmt::format("{} has no {}", id_.name, config_name),
                  "name a whole transformers model, not an adapter or a GGUF file");
    }
    const auto weights = first_weights([&](const char* file) { return listing.files.contains(file); });
    if (weights) return *weights;
    throw Error(FailureClass::bad_config,
                fmt::format("{} has no safetensors weights and no pytorch_model.bin", id_.name),
                "save it again with transformers' save_pretrained, and name that folder");
  }

  Snapshot download(const HubListing& listing) const {
    const std::string weights = choose_weights(listing);
    std::vector<std::string> names;
    std::ranges::copy_if(listing.files, std::back_inserter(names), [](const std::string& name) {
      return name.starts_with(template_folder) && is_plain_file_name(name.substr(template_folder.size()));
    });
    const auto want = [&](const char* name) {
      listing.files.contains(name) ? void(names.emplace_back(name)) : cache_.mark_absent(listing.commit, name);
    };
    if (!listing.files.contains(tokenizer_name)) std::ranges::for_each(vocabulary_files, want);
    std::ranges::for_each(small_files, want);
    download_files(listing.commit, names);

    if (options_.weights) download_files(listing.commit, {weights});
    if (options_.weights && weights.ends_with(".json")) {
      const std::set<std::string> shards = shards_of(cache_.snapshot(listing.commit) / weights);
      download_files(listing.commit, {shards.begin(), shards.end()});
    }
    // A preflight must not turn a branch from a snapshot that has weights to one that has none.
    if (!is_commit(id_.revision) && (options_.weights || !cache_.commit_of(id_.revision))) {
      cache_.remember(id_.revision, listing.commit);
    }
    return snapshot(listing.commit);
  }

  void download_files(const std::string& commit, const std::vector<std::string>& names) const {
    std::vector<HubFile> files;
    uint64_t total_bytes = 0;
    for (const std::string& name : names) {
      if (!cache_.has(commit, name)) total_bytes += files.emplace_back(remote_.describe(commit, name)).bytes;
    }
    uint64_t bytes_before = 0;
    for (const HubFile& file : files) {
      download_blob(file, [&](uint64_t bytes, uint64_t) {
        if (options_.progress) options_.progress(id_.name, bytes_before + bytes, total_bytes);
      });
      cache_.link(commit, file.name, file.etag);
      bytes_before += file.bytes;
    }
  }

  void download_blob(const HubFile& file, const http::Progress& progress) const {
    const FileLock lock = cache_.lock_blob(file.etag, options_.stop);
    const fs::path blob = cache_.blob(file.etag);
    const fs::path partial = blob.string() + ".incomplete";
    // The second try starts from nothing, in case the fault was in bytes that an earlier run left.
    for (int tries = 0; !fs::exists(blob); ++tries) {
      if (tries == 2) {
        throw Error(FailureClass::network, fmt::format("{} of {} arrived damaged twice", file.name, id_.name),
                    "check any proxy or mirror on the way");
      }
      remote_.download(file, partial, progress);
      const bool sound = (file.bytes == 0 || fs::file_size(partial) == file.bytes) && matches_etag(partial, file.etag);
      sound ? rename_durably(partial, blob) : discard(partial);
    }
  }

  const HubId& id_;
  const FetchOptions& options_;
  HubCache cache_;
  HubRemote remote_;
};

}  // namespace

Snapshot fetch_model(const HubId& id, const FetchOptions& options) { return ModelFetch(id, options).run(); }

}  // namespace hone::agent
