#pragma once

#include <optional>
#include <string>

#include "common/clock.hpp"
#include "proto/messages/pipe.hpp"

namespace hone::agent {

// Time as far as this process was there to see it. When Ctrl-Z, Slurm's suspend or a laptop's sleep freezes a runner
// along with its trainer, the trainer has not hung.
class WatchedTime {
 public:
  // The seconds since the last call. Call it a few times a second.
  double lap();

 private:
  Stopwatch since_lap_;
};

// Decides whether a trainer has hung, from its messages and the time between them. It reads no clock.
//
// Slow is not hung: a trainer's beats carry a count that moves with every layer and every read and write.
class Watchdog {
 public:
  // recovery.hang_seconds; empty for `auto`.
  explicit Watchdog(std::optional<double> hang_seconds) : hang_seconds_(hang_seconds) {}

  void hear(const piped::Up& message);
  void pass(double seconds);

  // "made no progress for 20s while training", once it has hung.
  std::optional<std::string> complaint() const;

 private:
  double idle_seconds_max() const;

  std::optional<double> hang_seconds_;
  std::optional<double> slowest_step_;
  std::string phase_ = "starting";
  uint64_t activity_ = 0;
  bool ever_heard_ = false;
  double silent_seconds_ = 0;
  double idle_seconds_ = 0;
};

}  // namespace hone::agent
