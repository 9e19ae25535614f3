#pragma once

// What becomes of a job whose attempt failed. Whoever controls the job, the server or a command, commits the verdict.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "proto/messages/records.hpp"

namespace hone {

// What a job carries from one attempt to the next.
struct RecoveryState {
  int64_t restarts = 0;                  // In a row without progress.
  int64_t furthest_step = 0;             // Only getting past it is progress, so that redoing steps earns no restarts.
  std::optional<std::string> strike;     // The class and step of the last crash or hang.
  std::vector<std::string> unsupported;  // Models of device that cannot run the job.

  // For each new checkpoint. Returns whether it is progress.
  bool note_progress(int64_t step);
};
HONE_DECLARE_JSON(RecoveryState);

// A failed attempt, as far as the decision depends on it.
struct Incident {
  Failure failure;
  std::optional<int64_t> step;         // Steps done, if that is known.
  int64_t resumed_from = 0;            // The step of the checkpoint that the attempt was given.
  std::vector<int64_t> checkpoints;    // The steps of those that it could resume from, ascending.
  std::optional<Footprint> footprint;  // Empty if it failed before it had planned its memory.
  std::string device_model;
  bool has_other_device = false;  // One that a failure of this class does not rule out.
  int64_t max_restarts = 0;
  double learning_rate = 0;
  std::map<size_t, double> own_learning_rates;  // Of entries of `adapters`, by position.
  // Only for somebody else's command, which hone can restart but not repair: the verdict of its log.
  std::optional<bool> retry_helps;
};

enum class Action {
  resume,      // Start again as it was.
  wait,        // The same, after a pause long enough for a disk to be cleared.
  shrink,      // With half the tokens in a pass.
  recompute,   // With recomputation.
  offload,     // With the MLP tiled and the saved layer inputs in host memory.
  plain_path,  // With every optimization turned off.
  fall_back,   // From an earlier checkpoint.
  quarantine,  // On another device, and keep every job off this one.
  move,        // On another model of device.
  stop,
};
HONE_DECLARE_JSON(Action);

// How a job should start again.
struct Restart {
  std::optional<int64_t> checkpoint;  // A step, with 0 for none; empty for the newest.
  std::vector<std::string> settings;  // Each `key=value`.

  // " --checkpoint 40 --set key=value", to follow a command.
  std::string arguments() const;
};
HONE_DECLARE_JSON(Restart);

struct Verdict {
  Action action = Action::stop;
  Failure failure;  // For `stop`, what the job ends with.
  Restart restart;  // For `stop`, what to offer the person.
  int64_t delay_seconds = 0;
  bool prefer_another_worker = false;

  // "Resuming after 4s", "Stopping": the start of a sentence.
  std::string describe() const;
  // The whole sentence, with the cause.
  std::string reason() const;
};
HONE_DECLARE_JSON(Verdict);

// Every verdict but `stop` uses up something finite, a preemption's aside: restarts, halvings, checkpoints or devices.
[[nodiscard]] Verdict decide_recovery(const Incident& incident, RecoveryState& state);

}  // namespace hone
