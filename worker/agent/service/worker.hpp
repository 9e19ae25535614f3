#pragma once

#include <filesystem>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "common/allowed_paths.hpp"
#include "common/http/api_client.hpp"
#include "proto/hardware/device.hpp"

namespace hone::agent {

struct WorkerOptions {
  http::ApiClient server;
  std::string name;
  std::vector<Device> devices;  // None for a server's own agent, which only runs preflights.
  AllowedPaths allowed;
  std::filesystem::path folder;  // Its alone: a lock, and a folder for each assignment.
  std::filesystem::path token_cache;
};

// Runs what a server assigns, as proto/messages/worker.hpp describes.
class Worker {
 public:
  // Throws Error if the name is not valid, or another process has the folder.
  explicit Worker(WorkerOptions options);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  // Serves until `stop`, reconnecting whenever it must; then hands in a checkpoint of each job, and returns.
  // Throws Error if the server refuses it before it has ever been welcomed.
  void run(const std::stop_token& stop);

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace hone::agent
