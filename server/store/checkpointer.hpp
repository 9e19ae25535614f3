#pragma once

#include <filesystem>
#include <thread>

namespace hone::server {

// Copies SQLite's write-ahead log into the database a few times a second, on a thread of its own. The writer still does
// that when the log is long, but then finds little left, and so keeps nobody waiting.
class Checkpointer {
 public:
  explicit Checkpointer(const std::filesystem::path& database);

 private:
  std::jthread thread_;
};

}  // namespace hone::server
