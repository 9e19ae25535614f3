#pragma once

// Which waiting job goes to which worker: a pure function of a snapshot and the time.

#include <string>
#include <variant>
#include <vector>

#include "server/store/rows.hpp"

namespace hone::server {

inline constexpr int preflights_per_worker_max = 2;

// A queued job asks a worker about its paths again after this long, since a mount may have come back.
inline constexpr std::chrono::seconds decline_lifetime{60};

struct Snapshot {
  std::vector<JobRow> waiting;      // Validating or queued with no open assignment, oldest first.
  std::vector<WorkerRow> workers;   // One that is offline here has only just gone, and may be back at any moment.
  std::vector<AssignmentRow> open;  // Assignments that have not ended.
  std::vector<QuarantineRow> quarantines;
};

// A preflight for a validating job, an attempt for a queued one.
struct Assign {
  std::string worker;
  std::string instance;
  Device device;
  int device_slot = 0;
};

struct Wait {
  std::string reason;
  // Empty if the job only waits its turn. Otherwise the reason, or the job's id between restarts: see JobRow.
  std::optional<std::string> stuck_on;
};

// No worker can open a validating job's paths.
struct Refuse {
  Failure failure;
};

using Placement = std::variant<Assign, Wait, Refuse>;

// One placement for each waiting job, in the snapshot's order. Jobs choose by priority and then by age; one that
// nothing free can run holds up nobody.
[[nodiscard]] std::vector<Placement> place(const Snapshot& snapshot, Instant now);

}  // namespace hone::server
