#include "worker/trainer/data/token_cache.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <vector>

namespace hone::trainer {
namespace {

constexpr std::string_view token_extension = ".tokens";

// A live writer touches its temporary file far more often than this.
constexpr auto abandoned_after = std::chrono::hours(6);

struct CachedFile {
  fs::path path;
  fs::file_time_type used;
  uint64_t bytes = 0;
};

// Other jobs add and remove files meanwhile, so every failure here is ignored.
void trim_cache(const TokenCache& cache, const fs::path& kept) {
  std::error_code error;
  std::vector<CachedFile> files;
  uint64_t total = 0;
  for (fs::directory_iterator entry(cache.folder, error); entry != fs::directory_iterator(); entry.increment(error)) {
    const CachedFile file{entry->path(), entry->last_write_time(error), entry->file_size(error)};
    if (error) continue;
    if (file.path.extension() == token_extension) {
      total += file.bytes;
      if (file.path != kept) files.push_back(file);
    } else if (file.path.extension() == ".tmp" && file.path.stem().stem().extension() == token_extension &&
               fs::file_time_type::clock::now() - file.used > abandoned_after) {
      fs::remove(file.path, error);
    }
  }
  std::ranges::sort(files, {}, &CachedFile::used);
  for (const CachedFile& file : files) {
    if (total <= cache.bytes_max) break;
    fs::remove(file.path, error);
    total -= file.bytes;
  }
}

}  // namespace

std::shared_ptr<const TokenFile> TokenCache::get(std::string_view key,
                                                 const std::function<void(const fs::path&)>& write) const {
  const fs::path path = folder / fmt::format("{}{}", key, token_extension);
  if (auto file = TokenFile::open(path)) {
    std::error_code ignored;  // The cache may be another user's.
    fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
    return file;
  }
  make_folders(folder);
  // Another job may trim the new file away before it is mapped.
  for (int attempt = 0; attempt < 3; ++attempt) {
    write(path);
    if (auto file = TokenFile::open(path)) {
      trim_cache(*this, path);
      return file;
    }
  }
  throw Error(FailureClass::storage, fmt::format("{} does not read back as it was written", path.string()),
              "check that disk");
}

}  // namespace hone::trainer
