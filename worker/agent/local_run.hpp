#pragma once

// The controller of `hone train`: attempts at a job in an output folder, one after another, until one ends it.

#include <filesystem>
#include <functional>
#include <optional>
#include <stop_token>
#include <vector>

#include "proto/recovery/timesheet.hpp"
#include "proto/spec/spec.hpp"
#include "worker/agent/launch.hpp"
#include "worker/agent/runner.hpp"

namespace hone::agent {

struct LocalRun {
  std::filesystem::path output;
  piped::LocalJob job;
  std::vector<Device> devices;        // All of this machine's that the spec allows.
  std::optional<int64_t> checkpoint;  // Resume from this step and not from the newest; 0 starts afresh.
  Launch launch;
  std::function<void(piped::LocalJob&)> fetch_model;  // Called once the other tasks know that this one is there.
};

struct LocalResult {
  std::filesystem::path adapter;  // Empty for a task other than the first, which has no result of its own.
  std::optional<double> first_eval_loss;
  std::optional<double> eval_loss;  // Of the adapter's step.
  TimeSpent time;
};

// `watcher` sees every attempt's messages and log. Throws the failure that it gave up on; a stop is `preempted`.
LocalResult train_locally(LocalRun run, Sink& watcher, const std::stop_token& stop);

}  // namespace hone::agent
