#pragma once

#include <set>
#include <string>

#include "server/scheduler/placement.hpp"
#include "server/store/store.hpp"

namespace hone::server {

// Every change of a job's state, each with its event. The caller holds the transaction.
//
//   validating ──▶ queued ──▶ running ──▶ succeeded
//                    ▲───────────┘ resume        and from each of the three: failed, cancelled
class Lifecycle {
 public:
  Lifecycle(Store& store, Instant now) : store_(store), now_(now) {}

  // `job` gives the owner and the request's options; the rest is filled in.
  JobRow submit(JobRow job, const JobSpec& spec, const std::set<std::string>& files);
  void cancel(JobRow& job);
  void carry_out(JobRow job, const Placement& placement);

  // Applies a report from `worker`, unless it is a replay or its assignment is not open there. Returns whether the
  // assignment ended.
  bool apply(std::string_view worker, const wire::NumberedReport& numbered);

  // Ends an assignment that its worker no longer has. An offer is only taken back; anything else has failed.
  void lose(AssignmentRow assignment, const Failure& failure);

 private:
  void enter(JobRow& job, Status status, std::string reason);
  void fail_job(JobRow& job, const Failure& failure);
  void assign(JobRow& job, const Assign& assign);
  void accept(AssignmentRow& assignment);
  void end(AssignmentRow& assignment, Status status);
  void fail(AssignmentRow& assignment, const Failure& failure);

  // One for each report, in reports.cpp.
  void on(AssignmentRow& from, const wire::Accepted&);
  void on(AssignmentRow& from, const wire::Declined& declined);
  static void on(AssignmentRow& from, const wire::Downloading& download);
  void on(AssignmentRow& from, const wire::Pinned& pinned);
  static void on(AssignmentRow& from, const wire::Spawned& spawned);
  void on(AssignmentRow& from, const wire::Log& log);
  void on(AssignmentRow& from, const wire::Checkpoint& checkpoint);
  void on(AssignmentRow& from, const wire::Finished& finished);
  void on(AssignmentRow& from, const piped::Checked& checked);
  static void on(AssignmentRow& from, const piped::Phase& phase);
  void on(AssignmentRow& from, const piped::Started& started);
  void on(AssignmentRow& from, const piped::Stepped& stepped);
  void on(AssignmentRow& from, const piped::Evaluated& evaluated);
  void on(AssignmentRow& from, const piped::Failed& failed);

  JobRow job_of(const AssignmentRow& assignment) { return store_.job(assignment.job).value(); }

  Store& store_;
  Instant now_;
};

}  // namespace hone::server
