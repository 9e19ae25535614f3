#pragma once

// The one place that starts, watches and stops a trainer.

#include <chrono>
#include <filesystem>
#include <optional>
#include <stop_token>
#include <string_view>

#include "proto/messages/pipe.hpp"

namespace hone::agent {

// Where a trainer's words go. Calls come in order, on the runner's thread; one that throws ends the trainer.
class Sink {
 public:
  virtual ~Sink() = default;
  virtual void on_spawn(int /*pid*/) {}
  virtual void on_log(std::string_view /*line*/) {}
  // Every message but beats and the last, which run_trainer returns.
  virtual void on_message(const piped::Up& /*message*/) {}
};

struct Controls {
  std::stop_token stop;  // Save a checkpoint and end. A trainer that has not begun to train is simply ended.
  std::stop_token kill;  // End at once.
  std::optional<std::chrono::milliseconds> time_limit;
  std::optional<double> hang_seconds;  // recovery.hang_seconds.
};

// The trainer for cpu or cuda: beside this program, or in ../libexec/hone. Throws Error(environment) if it is absent.
std::filesystem::path trainer_program(std::string_view accelerator);

// Gives `request` to a new trainer and returns its last message once the process is gone. Failed is raised as its
// Failure, and so are a hang and a death that the trainer could not report. One that `controls` ended without a word is
// `preempted`.
piped::Up run_trainer(const std::filesystem::path& program, const piped::Down& request, Sink& sink,
                      const Controls& controls);

// Preflight, by the CPU trainer.
Preflight run_preflight(const piped::Check& request, Sink& sink, const Controls& controls);

}  // namespace hone::agent
