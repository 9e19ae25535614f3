#pragma once

// What the server keeps. Each struct's fields are the columns of its table in migrations.cpp.

#include <optional>
#include <string>
#include <vector>

#include "common/clock.hpp"
#include "proto/messages/worker.hpp"
#include "proto/recovery/timesheet.hpp"

template <>
struct nlohmann::adl_serializer<hone::Instant> {
  static void to_json(hone::Json& json, hone::Instant value) { json = value.time_since_epoch().count(); }
  static void from_json(const hone::Json& json, hone::Instant& value) {
    value = hone::Instant(std::chrono::milliseconds(json.get<int64_t>()));
  }
};

namespace hone::server {

// A time as the API gives it.
Json unix_seconds(std::optional<Instant> time);

// What a token may do. `anyone` needs no token.
enum class Role { anyone, viewer, member, worker, admin };
HONE_DECLARE_JSON(Role);

struct Caller {
  std::string name;  // The owner of what it creates.
  Role role = Role::anyone;
};
HONE_DECLARE_JSON(Caller);

struct FileRow {
  std::string id;
  std::string owner;
  std::string filename;
  std::string purpose;
  uint64_t bytes = 0;
  std::string sha256;
  Instant created_at;
};
HONE_DECLARE_JSON(FileRow);

enum class Status { validating, queued, running, paused, succeeded, failed, cancelled };
HONE_DECLARE_JSON(Status);
std::string_view to_string(Status status);
std::optional<Status> parse_status(std::string_view name);

inline bool has_ended(Status status) {
  return status == Status::succeeded || status == Status::failed || status == Status::cancelled;
}

// What a job asks of a device.
struct Needs {
  std::string accelerator = "auto";  // The spec's, until a checkpoint ties the job to one kind.
  std::string precision = "auto";
  int64_t priority = 0;
  uint64_t memory_bytes = 0;  // Both from preflight.
  uint64_t least_memory_bytes = 0;
};
HONE_DECLARE_JSON(Needs);

// A worker could not open the job's paths.
struct Decline {
  std::string worker;
  std::string instance;  // A restarted worker may have other roots.
  Instant at;
  Failure failure;
};
HONE_DECLARE_JSON(Decline);

// Who runs a job that the server only records.
struct Client {
  std::string host;
  std::string version;
  int64_t last_report = 0;
  Instant heard_at;
};
HONE_DECLARE_JSON(Client);

struct JobRow {
  std::string id;
  std::string owner;
  std::optional<std::string> idempotency_key;
  bool dry_run = false;  // Never listed or placed; it exists while its request waits for the preflight.
  int samples = 0;
  Status status = Status::validating;
  std::string reason;
  Instant created_at;
  std::optional<Instant> started_at;
  std::optional<Instant> finished_at;
  Needs needs;
  std::optional<std::string> model_revision;
  std::optional<int64_t> total_steps;
  std::optional<int64_t> selected_step;
  RecoveryState recovery;
  std::optional<int64_t> resume_step;  // The next attempt takes no later checkpoint.
  Restart offer;                       // For a failed job, how to resume it.
  bool pause_requested = false;        // Its attempt is saving, and it will not be queued again.
  Instant status_since;
  double paused_seconds = 0;            // Before its present status.
  std::optional<std::string> stuck_on;  // What it waits for that may take a person. Jobs with the same share an alert.
  std::optional<Instant> stuck_since;
  std::optional<Client> client;
  Instant not_before;
  std::optional<std::string> avoid_worker;
  std::vector<Decline> declines;
  std::optional<Failure> error;

  void unstick() {
    stuck_on.reset();
    stuck_since.reset();
  }
};
HONE_DECLARE_JSON(JobRow);

// A preflight or an attempt. Only attempts that were accepted are kept after they end.
struct AssignmentRow {
  std::string id;
  std::string job;
  int64_t attempt = 0;             // 0 for a preflight.
  Status status = Status::queued;  // Queued until its worker accepts it.
  std::string worker;
  std::string instance;
  Device device;
  int device_slot = 0;
  std::optional<wire::Checkpoint> resume_from;
  int64_t last_report = 0;
  std::optional<std::string> phase;
  std::optional<wire::Downloading> download;
  std::vector<int64_t> pids;
  std::optional<piped::Started> started;
  std::optional<Footprint> footprint;
  Timesheet sheet;
  std::optional<Instant> stop_by;  // It was asked to save and end, and is lost if it has not by then.
  bool by_client = false;          // Of a job with a Client, whose host stands in `worker`.
  Instant created_at;
  std::optional<Instant> finished_at;

  bool is_preflight() const { return attempt == 0; }
  bool is_offer() const { return status == Status::queued; }
  int64_t start_step() const { return resume_from ? resume_from->step : 0; }
  // What its sheet's clock would show if all its time until then were booked.
  double clock_at(Instant time) const {
    return sheet.clock + std::max(in_seconds(time - created_at) - sheet.spent.total(), 0.0);
  }
};
HONE_DECLARE_JSON(AssignmentRow);

// A silent worker is still connected, but has missed several heartbeats.
enum class WorkerStatus { online, leaving, offline, silent };
HONE_DECLARE_JSON(WorkerStatus);

// The name that the server's own agent goes by, which no worker can take.
inline constexpr std::string_view builtin_worker = "(server)";

// "worker gpu-3" or "the server", for a sentence.
std::string describe_worker(std::string_view name);

struct WorkerRow {
  std::string name;
  std::string instance;
  std::string version;
  bool builtin = false;
  WorkerStatus status = WorkerStatus::offline;
  Instant last_seen_at;
  std::vector<Device> devices;
};
HONE_DECLARE_JSON(WorkerRow);

// A device that gets no work until a person restores it.
struct QuarantineRow {
  std::string worker;
  std::string device_key;  // Device::key
  std::string device;      // Device::label, as it was then.
  Instant created_at;
  std::string job;
  std::string cause;
};
HONE_DECLARE_JSON(QuarantineRow);

struct AlertRow {
  std::string id;
  std::string kind;      // job_failed, job_stalled or device_quarantined.
  std::string subject;   // What it is about; a kind has one open alert for each.
  std::string severity;  // critical or warning.
  std::string status;    // firing, acknowledged or resolved.
  std::string job;
  std::optional<std::string> job_name;
  std::string owner;
  std::optional<std::string> worker;
  std::string summary;
  std::optional<Failure> failure;
  std::string command;  // What to run once the cause is mended.
  Instant created_at;
  std::optional<Instant> acknowledged_at;
  std::optional<std::string> acknowledged_by;
  std::optional<Instant> resolved_at;
};
HONE_DECLARE_JSON(AlertRow);

struct WebhookRow {
  std::string id;
  std::string url;
  std::string format;  // hone, slack or pagerduty.
  std::string signing_key;
  std::optional<std::string> routing_key;  // PagerDuty's.
  Instant created_at;
  std::optional<Instant> delivered_at;
  std::optional<std::string> last_error;  // Of the latest try.
};
HONE_DECLARE_JSON(WebhookRow);

// One change of an alert, on its way to one webhook.
struct DeliveryRow {
  std::string id;
  std::string webhook;
  AlertRow alert;  // As it was after the change.
  Instant created_at;
  int64_t tries = 0;
  Instant due_at;
};
HONE_DECLARE_JSON(DeliveryRow);

}  // namespace hone::server
