#pragma once

#include <filesystem>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "common/file_lock.hpp"

namespace hone::agent {

// $HF_HOME, or its default.
fs::path hub_home();
fs::path hub_token_file();

// The ids of the models that have any weights in the cache, sorted.
std::vector<std::string> cached_models();

// One model's part of the cache that huggingface_hub also reads and writes:
//   models--OWNER--NAME/blobs/ETAG               a file's bytes; ETAG.incomplete while they arrive
//   models--OWNER--NAME/snapshots/COMMIT/FILE    a relative link to its blob
//   models--OWNER--NAME/.no_exist/COMMIT/FILE    says that the commit has no such file
//   models--OWNER--NAME/refs/REVISION            the commit that a branch or tag stood for
//   .locks/models--OWNER--NAME/ETAG.lock         held while a blob is written
class HubCache {
 public:
  explicit HubCache(const std::string& model_name);

  const fs::path& root() const { return root_; }
  fs::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  fs::path blob(const std::string& etag) const { return folder_ / "blobs" / etag; }

  std::optional<std::string> commit_of(const std::string& revision) const;
  void remember(const std::string& revision, const std::string& commit) const;

  bool has(const std::string& commit, const std::string& file) const { return fs::exists(snapshot(commit) / file); }
  bool knows_absent(const std::string& commit, const std::string& file) const;
  void mark_absent(const std::string& commit, const std::string& file) const;

  // Waits for anyone else who is writing the blob.
  FileLock lock_blob(const std::string& etag, const std::stop_token& stop) const;
  void link(const std::string& commit, const std::string& file, const std::string& etag) const;

 private:
  fs::path root_;
  fs::path folder_;
};

// Whether a file's bytes are those that a hub's ETag names: a large file's SHA-256, or a small one's id in git.
// A mirror's own kind of ETag says nothing, and passes.
bool matches_etag(const fs::path& path, const std::string& etag);

}  // namespace hone::agent
