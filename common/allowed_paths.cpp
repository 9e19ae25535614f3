#include "common/allowed_paths.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/files.hpp"

namespace hone {
namespace {

// Of a server, wherever somebody has put it.
bool is_in_backup(fs::path path) {
  for (std::error_code hidden; path.has_relative_path(); path = path.parent_path()) {
    if (fs::exists(path / "backup.json", hidden) && fs::exists(path / "hone.db", hidden)) return true;
  }
  return false;
}

}  // namespace

AllowedPaths::AllowedPaths(std::span<const fs::path> roots, std::span<const fs::path> secrets) {
  for (const fs::path& secret : secrets) {
    std::error_code hidden;  // Then no job can reach it either.
    if (fs::path real = fs::weakly_canonical(secret, hidden); !hidden) secrets_.push_back(std::move(real));
  }
  for (const fs::path& root : roots) {
    std::error_code error;
    roots_.push_back(fs::canonical(root, error));
    if (error) throw file_error("open", root, error.value()).at("--allow-path");
  }
}

fs::path AllowedPaths::resolve(const fs::path& path) const {
  if (!path.is_absolute() || path.native().find('\0') != std::string::npos) {
    throw Error(FailureClass::bad_config, fmt::format("{} is not an absolute path", dump_json(path.string())),
                "give the whole path, as the worker sees it");
  }
  // A missing path is placed by as much of it as exists, but only to choose between the two refusals.
  std::error_code missing;
  std::error_code unplaced;
  fs::path real = fs::canonical(path, missing);
  if (missing) real = fs::weakly_canonical(path, unplaced);
  const auto holds_it = [&](const fs::path& root) { return std::ranges::mismatch(root, real).in1 == root.end(); };
  if (unplaced || std::ranges::none_of(roots_, holds_it)) {
    throw Error(FailureClass::bad_config, fmt::format("{} is not under a folder that jobs may read", path.string()),
                "start hone with --allow-path for the folder that really holds it, or upload a data file instead");
  }
  if (std::ranges::any_of(secrets_, holds_it) || is_in_backup(real)) {
    throw Error(FailureClass::bad_config, fmt::format("{} holds hone's secrets or other jobs' data", path.string()),
                "name a file of your own, or an upload by its id");
  }
  if (missing) throw file_error("open", path, missing.value());
  return real;
}

fs::path AllowedPaths::resolve_folder(const fs::path& path) const {
  fs::path folder = resolve(path);
  std::error_code error;
  using enum fs::directory_options;
  fs::recursive_directory_iterator entry(folder, follow_directory_symlink | skip_permission_denied, error);
  if (error) throw file_error("open", path, error.value());
  for (; entry != fs::end(entry); ++entry) {
    try {
      std::error_code dangling;
      if (entry->is_symlink() && entry->exists(dangling)) resolve(entry->path());
    } catch (const Error&) {
      throw Error(FailureClass::bad_config,
                  fmt::format("{} is a link that leads out of the folders that jobs may read", entry->path().string()),
                  "start hone with --allow-path for the folder that it leads to, such as the whole hub cache");
    }
    if (entry.depth() == 1) entry.disable_recursion_pending();
  }
  return folder;
}

}  // namespace hone
