#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "server/scheduler/fleet.hpp"

namespace hone::server {

inline constexpr int64_t simulated_steps = 4;

// Keeps the worker's side of the protocol, around trainers that do one step a turn. It knows only what it has heard, so
// one that is cut off trains on at attempts that the server has long given to another.
struct PretendWorker {
  struct Run {
    wire::Assignment assignment;
    int64_t step = 0;
    int64_t last_number = 0;
    bool met = false;
    bool ended = false;
    std::vector<wire::NumberedReport> unacknowledged;
  };

  wire::Hello hello() const;
  void hear(const wire::Down& message);
  // `weights` is a file that the server has. `fault` ends each attempt that it meets.
  void work(const FileDigest& weights, std::optional<FailureClass> fault);
  void restart();

  std::string name;
  std::string model;
  size_t devices = 1;
  int instance = 0;
  std::optional<LinkId> link;
  int deaf_turns = 0;            // While it is cut off, with its link still open.
  std::deque<wire::Down> inbox;  // On their way to it.
  std::map<std::string, Run> runs;
};

}  // namespace hone::server
