#pragma once

#include <functional>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "proto/spec/spec.hpp"
#include "server/store/blobs.hpp"
#include "server/store/database.hpp"
#include "server/store/rows.hpp"

namespace hone::server {

struct Page {
  std::optional<std::string> after;  // An item's id. Lists throw UnknownCursor for one that cannot be theirs.
  int64_t limit = 1000;
  bool descending = false;
};

struct UnknownCursor : std::exception {};

struct Listing {
  std::vector<Json> rows;
  bool has_more = false;
};

// The lists that grow as a job runs. Their rows come in the API's shape.
enum class History { metrics, events, logs, checkpoints, failures };

// The latest of a job's metrics.
struct Progress {
  int64_t step = 0;
  std::optional<double> loss;
  std::optional<double> tokens_per_second;
  std::optional<double> seconds_per_step;
  std::optional<double> first_eval_loss;
  std::optional<double> eval_loss;  // Of the selected step, if there is one.
};

inline constexpr const char* result_folder = "adapter";
inline constexpr int64_t log_lines_max = 100'000;  // For each job; the oldest go first.
inline constexpr size_t log_line_bytes_max = 4096;

// Everything that the server keeps, behind verbs. One thread at a time uses a Store; a data folder has one that writes
// and any number that read.
class Store {
 public:
  // The writer creates or migrates the tables, and removes the blobs that nothing refers to.
  Store(const fs::path& data_dir, Database::Access access);

  // Transactions nest. A reader's sees one snapshot.
  void transaction(const std::function<void()>& body) { database_.transaction(body); }
  // Removes the blobs that lost their last reference. Call it outside a transaction.
  void collect_blobs();
  const Blobs& blobs() const { return blobs_; }

  // Tokens, kept as hashes.
  void set_token(const Caller& caller, std::string_view token);
  std::optional<Caller> authenticate(std::string_view token);

  // Files.
  void add_file(const FileRow& file, const IncomingBlob& blob);
  std::optional<FileRow> file(const std::string& id);
  Listing files(const Page& page, const std::optional<std::string>& purpose);
  std::optional<std::string> unfinished_job_using(const std::string& file);
  void delete_file(const std::string& id);

  // Jobs.
  void add_job(const JobRow& job, const JobSpec& spec, const std::set<std::string>& files);
  void save(const JobRow& job);
  void set_preflight(const std::string& job, const Preflight& report);
  // All of them, or one.
  void delete_dry_runs(const std::optional<std::string>& id = std::nullopt);
  std::optional<JobRow> job(const std::string& id);
  std::optional<JobRow> job_with_key(const std::string& owner, const std::string& idempotency_key);
  Json spec(const std::string& job);
  Json preflight(const std::string& job);  // Null until there is one.
  std::vector<FileRow> files_of(const std::string& job);
  Listing jobs(const Page& page, std::optional<Status> status, const std::optional<std::string>& tag);
  // Those that are validating or queued and have no open assignment, oldest first.
  std::vector<JobRow> waiting_jobs();
  int64_t count_waiting(bool dry_run);

  // Assignments and workers.
  void save(const AssignmentRow& assignment);
  void delete_assignment(const std::string& id);
  std::optional<AssignmentRow> open_assignment(const std::string& id);
  std::vector<AssignmentRow> open_assignments();
  std::vector<AssignmentRow> assignments_of(const std::string& job);  // By attempt number.
  void save(const WorkerRow& worker);
  std::vector<WorkerRow> all_workers();
  Listing workers(const Page& page);  // Without the server's own agent.

  // History. A metric replaces an earlier one of its step.
  void add_event(const std::string& job, std::string_view level, std::string_view type, std::string_view message,
                 Instant now);
  void add_metrics(const AssignmentRow& from, const StepMetrics& metrics, Instant now);
  void add_metrics(const AssignmentRow& from, const EvalMetrics& metrics, Instant now);
  void add_log(const AssignmentRow& from, const wire::Log& log, Instant now);
  void add_failure(const AssignmentRow& from, const Failure& failure, bool resumed, Instant now);
  // Drops the metrics and checkpoints of later steps.
  void supersede_after(const std::string& job, int64_t step);
  Listing history(History which, const std::string& job, const Page& page);
  Progress progress(const JobRow& job);

  // Artifacts. A staged blob is kept until a checkpoint or the result lists it, or its assignment ends.
  void stage_blob(const std::string& assignment, const IncomingBlob& blob);
  void unstage_blobs(const std::string& assignment);
  // Then drops all but the newest `keep`.
  void add_checkpoint(const AssignmentRow& from, const wire::Checkpoint& checkpoint, int64_t keep, Instant now);
  std::optional<wire::Checkpoint> newest_checkpoint(const std::string& job);
  void add_folder(const AssignmentRow& from, const std::string& folder, std::span<const FileDigest> files);
  std::vector<FileDigest> folder(const std::string& job, const std::string& folder);
  Listing artifacts(const std::string& job, const Page& page);

 private:
  // One page of `select`, which ends in a WHERE clause, in the order of the column `key` from `cursor` (or null) on.
  Listing paged(std::string_view select, std::vector<Json> arguments, std::string_view key, const Json& cursor,
                const Page& page);
  Json position_in(std::string_view table, const Page& page);
  void add_metric_row(const AssignmentRow& from, std::string_view kind, const Json& fields, Instant now);
  void drop_checkpoints_outside(const std::string& job, int64_t first_step, int64_t last_step);
  void adopt(const IncomingBlob& blob);
  // Notes the `sha256` of rows that were deleted.
  void release(const std::vector<Json>& rows);

  template <class Row>
  static std::vector<Row> all(const std::vector<Json>& rows) {
    std::vector<Row> typed;
    typed.reserve(rows.size());
    for (const Json& row : rows) typed.push_back(row.get<Row>());
    return typed;
  }
  template <class Row>
  static std::optional<Row> first(const std::vector<Json>& rows) {
    return rows.empty() ? std::nullopt : std::optional(rows.front().get<Row>());
  }

  Database database_;
  Blobs blobs_;
  std::set<std::string> maybe_unused_;
};

}  // namespace hone::server
