#pragma once

// Backups of a data folder. One is a folder with hone.db, blobs/ and admin-token as a data folder has them, and
// backup.json, which tells it from one.

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace hone::server {

struct Copied {
  int64_t files = 0;
  int64_t new_files = 0;  // The others were there from an earlier backup.
  uint64_t new_bytes = 0;
  std::vector<std::string> lost;  // Paths of those that were missing or damaged, and are left out.
};

// Takes one moment's state, whether or not a server is running. Into an earlier backup it copies only what is new, and
// that one stays whole until this one is: while files are lost, its database is kept as last-whole.db, with its files.
Copied back_up(const std::filesystem::path& data_dir, const std::filesystem::path& backup);

// Into a new or empty folder. Jobs that were running will resume from their checkpoints in the backup.
Copied restore_backup(const std::filesystem::path& backup, const std::filesystem::path& data_dir);

}  // namespace hone::server
