#include "server/scheduler/lifecycle.hpp"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <cassert>

#include "proto/recovery/recovery.hpp"

namespace hone::server {
namespace {

// recovery.max_restarts is about training. A preflight is cheap, and someone is waiting for its answer.
constexpr int64_t preflight_restarts_max = 3;

std::string first_line(const std::string& text) { return text.substr(0, text.find('\n')); }

}  // namespace

JobRow Lifecycle::submit(JobRow job, const JobSpec& spec, const std::set<std::string>& files) {
  do {
    job.id = "job-" + random_hex(6);
  } while (store_.job(job.id));
  job.created_at = now_;
  job.needs = {
      .accelerator = spec.resources.accelerator, .precision = spec.precision, .priority = spec.resources.priority};
  store_.add_job(job, spec, files);
  enter(job, Status::validating, fmt::format("Submitted by {}.", job.owner));
  return job;
}

void Lifecycle::cancel(JobRow& job) {
  for (AssignmentRow& assignment : store_.assignments_of(job.id)) {
    if (!assignment.finished_at) end(assignment, Status::cancelled);
  }
  enter(job, Status::cancelled, "Cancelled on request.");
}

void Lifecycle::carry_out(JobRow job, const Placement& placement) {
  std::visit(Overloaded{
                 [&](const Assign& where) { assign(job, where); },
                 [&](const Refuse& refuse) { fail_job(job, refuse.failure); },
                 [&](const Wait& wait) {
                   if (std::exchange(job.reason, wait.reason) != wait.reason) store_.save(job);
                 },
             },
             placement);
}

void Lifecycle::lose(AssignmentRow assignment, const Failure& failure) {
  if (assignment.is_offer()) {
    end(assignment, Status::cancelled);
  } else {
    fail(assignment, failure);
  }
}

void Lifecycle::enter(JobRow& job, Status status, std::string reason) {
  assert(!has_ended(job.status));
  job.status = status;
  job.reason = std::move(reason);
  if (status == Status::running && !job.started_at) job.started_at = now_;
  if (has_ended(status)) job.finished_at = now_;
  store_.save(job);
  store_.add_event(job.id, status == Status::failed ? "error" : "info", to_string(status), job.reason, now_);
  if (!job.dry_run) spdlog::debug("{} is {}: {}", job.id, to_string(status), job.reason);
}

void Lifecycle::fail_job(JobRow& job, const Failure& failure) {
  job.error = failure;
  enter(job, Status::failed, fmt::format("Failed: {}.", first_line(failure.cause)));
}

void Lifecycle::assign(JobRow& job, const Assign& assign) {
  AssignmentRow assignment{.id = fmt::format("{}-{}", job.id, random_hex(6)),
                           .job = job.id,
                           .worker = assign.worker,
                           .instance = assign.instance,
                           .device = assign.device,
                           .device_slot = assign.device_slot,
                           .created_at = now_};
  if (job.status == Status::validating) {
    job.reason = fmt::format("Checking its model and data on {}.", describe_worker(assign.worker));
  } else {
    assignment.attempt = std::ssize(store_.assignments_of(job.id)) + 1;
    assignment.resume_from = store_.newest_checkpoint(job.id);
    job.reason = fmt::format("Starting on {}.", describe_worker(assign.worker));
  }
  store_.save(assignment);
  store_.save(job);
}

void Lifecycle::accept(AssignmentRow& assignment) {
  if (!assignment.is_offer()) return;
  assignment.status = Status::running;
  if (assignment.is_preflight()) return;
  JobRow job = job_of(assignment);
  const std::string from = assignment.resume_from ? fmt::format(", resumed from step {}", assignment.start_step()) : "";
  enter(job, Status::running, fmt::format("Running on {}{}.", describe_worker(assignment.worker), from));
}

void Lifecycle::end(AssignmentRow& assignment, Status status) {
  const bool kept = !assignment.is_preflight() && !assignment.is_offer();
  assignment.status = status;
  assignment.finished_at = now_;
  assignment.phase.reset();
  assignment.download.reset();
  store_.unstage_blobs(assignment.id);
  if (kept) {
    store_.save(assignment);
  } else {
    store_.delete_assignment(assignment.id);
  }
}

void Lifecycle::fail(AssignmentRow& assignment, const Failure& failure) {
  accept(assignment);
  end(assignment, Status::failed);
  JobRow job = job_of(assignment);
  const int64_t restarts_max = assignment.is_preflight()
                                   ? preflight_restarts_max
                                   : store_.spec(job.id).at("recovery").at("max_restarts").get<int64_t>();
  const Recovery recovery = decide_recovery(failure, {.used = job.restarts, .most = restarts_max});
  const auto* resume = std::get_if<Resume>(&recovery);
  store_.add_failure(assignment, failure, resume != nullptr, now_);
  store_.add_event(job.id, resume != nullptr ? "warn" : "error", "failure", explain(failure.cause, failure.fix), now_);
  if (resume == nullptr) return fail_job(job, std::get<GiveUp>(recovery).failure);

  job.restarts = resume->restarts_used;
  job.not_before = now_ + resume->delay;
  job.avoid_worker = resume->prefer_another_worker ? std::optional(assignment.worker) : std::nullopt;
  const std::string when = resume->delay.count() > 0 ? fmt::format(" after {} s", resume->delay.count()) : "";
  enter(job, assignment.is_preflight() ? Status::validating : Status::queued,
        fmt::format("Trying again{} because {}.", when, first_line(failure.cause)));
}

}  // namespace hone::server
