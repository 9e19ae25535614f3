// What follows when an assignment fails: proto/recovery decides, and this commits it.

#include <fmt/format.h>

#include <algorithm>

#include "common/words.hpp"
#include "server/scheduler/lifecycle.hpp"

namespace hone::server {
namespace {

// recovery.max_restarts is about training. A preflight is cheap, and someone is waiting for its answer.
constexpr int64_t preflight_restarts_max = 3;

// A CPU would run what a GPU cannot, but so slowly that nobody should get one unasked.
bool has_other_model(std::span<const WorkerRow> workers, const Device& failed, const RecoveryState& state) {
  const auto is_untried = [&](const Device& device) {
    return device.accelerator == failed.accelerator && device.name != failed.name &&
           std::ranges::count(state.unsupported, device.name) == 0;
  };
  return std::ranges::any_of(workers, [&](const WorkerRow& worker) {
    return worker.status == WorkerStatus::online && std::ranges::any_of(worker.devices, is_untried);
  });
}

}  // namespace

void Lifecycle::lose(AssignmentRow assignment, const Failure& failure) {
  if (assignment.is_offer()) return end(assignment, Status::cancelled);
  assignment.sheet.book_as_detection(assignment.clock_at(now_));
  fail(assignment, failure);
}

void Lifecycle::fail(AssignmentRow& assignment, const Failure& failure) {
  accept(assignment);
  if (assignment.stop_by && failure.failure_class == FailureClass::preempted) return end_stopped(assignment);
  end(assignment, Status::failed);
  JobRow job = job_of(assignment);
  const Verdict verdict = decide_recovery(incident_of(job, assignment, failure), job.recovery);
  record_failure(job, assignment, failure, verdict);
  // Also when this job gives up, since the next would meet the same device.
  if (failure.failure_class == FailureClass::hardware_fault && !assignment.is_preflight())
    quarantine(job, assignment, failure);
  if (verdict.action != Action::stop) return go_on(job, assignment, verdict);
  job.offer = verdict.restart;
  fail_job(job, verdict.failure);
}

void Lifecycle::fail_job(JobRow& job, const Failure& failure) {
  job.error = failure;
  enter(job, Status::failed, fmt::format("Failed: {}.", first_line(failure.cause)));
}

Incident Lifecycle::incident_of(const JobRow& job, const AssignmentRow& assignment, const Failure& failure) {
  if (assignment.is_preflight()) return {.failure = failure, .step = 0, .max_restarts = preflight_restarts_max};
  const Json spec = store_.spec(job.id);
  std::vector<int64_t> checkpoints = store_.checkpoint_steps(job.id);
  std::erase_if(checkpoints, [&](int64_t step) { return step > job.resume_step.value_or(step); });
  // A job can wait for a faulty device to be replaced, but not for a model that the fleet does not have.
  const bool any_model = failure.failure_class != FailureClass::unsupported_hardware;
  return {.failure = failure,
          .step = assignment.sheet.step,
          .resumed_from = assignment.start_step(),
          .checkpoints = std::move(checkpoints),
          .footprint = assignment.footprint,
          .device_model = assignment.device.name,
          .has_other_device = any_model || has_other_model(store_.all_workers(), assignment.device, job.recovery),
          .max_restarts = spec.at("recovery").at("max_restarts"),
          .learning_rate = spec.at("train").at("learning_rate")};
}

void Lifecycle::record_failure(const JobRow& job, const AssignmentRow& assignment, const Failure& failure,
                               const Verdict& verdict) {
  const std::string version =
      job.client ? job.client->version : store_.worker(assignment.worker).value_or(WorkerRow()).version;
  store_.add_failure(assignment, version, failure, verdict, now_);
  store_.add_event(job.id, verdict.action == Action::stop ? "error" : "warn", "failure", failure.message(), now_);
}

void Lifecycle::quarantine(const JobRow& job, const AssignmentRow& assignment, const Failure& failure) {
  const QuarantineRow row{assignment.worker, assignment.device.key(), assignment.device.label(), now_, job.id,
                          failure.cause};
  store_.add(row);
  alarms_.quarantined(row, job, failure);
}

void Lifecycle::go_on(JobRow& job, const AssignmentRow& assignment, const Verdict& verdict) {
  if (!verdict.restart.settings.empty()) {
    Json spec = store_.spec(job.id);
    for (const std::string& setting : verdict.restart.settings) apply_override(spec, setting);
    store_.change_spec(job.id, parse_spec(spec).document);
  }
  if (verdict.restart.checkpoint) job.resume_step = verdict.restart.checkpoint;
  job.not_before = now_ + std::chrono::seconds(verdict.delay_seconds);
  job.avoid_worker = verdict.prefer_another_worker ? std::optional(assignment.worker) : std::nullopt;
  if (job.pause_requested) return enter_paused(job);
  enter(job, assignment.is_preflight() ? Status::validating : Status::queued, verdict.reason());
}

// It did as it was asked, which is no failure.
void Lifecycle::end_stopped(AssignmentRow& assignment) {
  end(assignment, Status::paused);
  JobRow job = job_of(assignment);
  job.pause_requested ? enter_paused(job) : enter(job, Status::queued, "Resuming on request.");
}

}  // namespace hone::server
