#pragma once

// Starts, watches and stops somebody else's training command, for `hone run`.

#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "proto/messages/failure.hpp"

namespace hone::agent {

struct CommandOptions {
  std::vector<std::string> words;      // The first is looked for on PATH. No shell is involved.
  std::optional<double> hang_seconds;  // Of printing nothing; empty to judge by its own earlier silences.
  std::function<int()> stop_signal;    // Not 0 once the command should be passed that signal, and left to end.
  std::stop_token cancel;              // End it: politely at first.
  std::function<void(int pid)> on_spawn;
  std::function<void(std::vector<std::string> lines)> on_log;
};

struct CommandEnd {
  std::optional<Failure> failure;  // Empty if it exited with 0.
  bool retry_helps = false;
  std::optional<int64_t> step;  // The furthest in its log.
};

// Throws Error(bad_config) unless the word names a program.
std::string find_program(const std::string& word);

// Runs the command once, passing its output on to this process's own, and returns when nothing that it started is left.
// It adopts and ends every child of this process, so nothing else here may have any.
CommandEnd run_command(const CommandOptions& options);

}  // namespace hone::agent
