#include "worker/agent/hub/cache.hpp"

#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <spdlog/spdlog.h>

#include <array>
#include <set>

#include "common/environment.hpp"
#include "common/hash.hpp"
#include "common/waiting.hpp"
#include "worker/agent/hub/hub_id.hpp"

namespace hone::agent {
namespace {

fs::path hub_cache_root() {
  for (const char* name : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}) {
    if (const auto folder = variable(name)) return fs::absolute(expand_home(*folder));
  }
  return hub_home() / "hub";
}

std::string git_blob_id(const fs::path& path) {
  const std::string bytes = read_file(path);
  const std::string object = fmt::format("blob {}{}{}", bytes.size(), '\0', bytes);
  std::array<unsigned char, 20> digest{};
  EVP_Digest(object.data(), object.size(), digest.data(), nullptr, EVP_sha1(), nullptr);
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

}  // namespace

fs::path hub_token_file() { return expand_home(variable("HF_TOKEN_PATH").value_or(hub_home() / "token")); }

std::vector<std::string> cached_models() {
  constexpr std::string_view prefix = "models--";
  std::set<std::string> ids;
  std::error_code unreadable;
  for (const fs::directory_entry& model : fs::directory_iterator(hub_cache_root(), unreadable)) {
    std::string id = model.path().filename().string();
    if (!id.starts_with(prefix)) continue;
    id.erase(0, prefix.size());
    if (const size_t dashes = id.find("--"); dashes != std::string::npos) id.replace(dashes, 2, "/");
    for (fs::recursive_directory_iterator file(model.path() / "snapshots", unreadable); file != fs::end(file);
         file.increment(unreadable)) {
      const fs::path extension = file->path().extension();
      if (extension == ".safetensors" || extension == ".bin") ids.insert(id);
    }
  }
  return {ids.begin(), ids.end()};
}

fs::path hub_home() {
  const auto home = variable("HF_HOME");
  return home ? fs::absolute(expand_home(*home)) : cache_home() / "huggingface";
}

HubCache::HubCache(const std::string& model_name) : root_(hub_cache_root()) {
  std::string name = "models--" + model_name;
  if (const size_t slash = name.find('/'); slash != std::string::npos) name.replace(slash, 1, "--");
  folder_ = root_ / name;
}

std::optional<std::string> HubCache::commit_of(const std::string& revision) const {
  if (is_commit(revision)) return revision;
  if (!fs::is_regular_file(folder_ / "refs" / revision)) return std::nullopt;
  const std::string commit = read_file(folder_ / "refs" / revision).substr(0, 40);
  return is_commit(commit) ? std::optional(commit) : std::nullopt;
}

void HubCache::remember(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) == commit) return;  // So a complete cache may be read-only.
  const fs::path ref = folder_ / "refs" / revision;
  make_folders(ref.parent_path());
  write_file_atomically(ref, commit);
}

bool HubCache::knows_absent(const std::string& commit, const std::string& file) const {
  return fs::exists(folder_ / ".no_exist" / commit / file);
}

// The mark only saves a request, so a cache that cannot take it is no failure.
void HubCache::mark_absent(const std::string& commit, const std::string& file) const {
  try {
    make_folders(folder_ / ".no_exist" / commit);
    File::append(folder_ / ".no_exist" / commit / file);
  } catch (const Error& error) {
    spdlog::debug("{}", error.what());
  }
}

FileLock HubCache::lock_blob(const std::string& etag, const std::stop_token& stop) const {
  const fs::path path = root_ / ".locks" / folder_.filename() / (etag + ".lock");
  make_folders(path.parent_path());
  make_folders(blob(etag).parent_path());
  for (int tries = 1;; ++tries) {
    if (std::optional<FileLock> lock = FileLock::try_lock(path)) return std::move(*lock);
    if (tries == 10) spdlog::info("waiting for another download of the same file, which holds {}", path.string());
    if (!pause_for(std::chrono::milliseconds(100), stop)) throw interruption();
  }
}

void HubCache::link(const std::string& commit, const std::string& file, const std::string& etag) const {
  const fs::path name = snapshot(commit) / file;
  make_folders(name.parent_path());
  if (has(commit, file)) return;
  std::error_code error;
  fs::remove(name, error);  // A link whose blob was deleted.
  fs::create_symlink(blob(etag).lexically_relative(name.parent_path()), name, error);
  if (error && !has(commit, file)) throw file_error("create", name, error.value());
}

bool matches_etag(const fs::path& path, const std::string& etag) {
  if (is_hex(etag, 64)) return sha256_of_file(path) == etag;
  return !is_hex(etag, 40) || git_blob_id(path) == etag;
}

}  // namespace hone::agent
