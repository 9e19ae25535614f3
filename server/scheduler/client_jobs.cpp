// Jobs that a client runs and controls. The server decides nothing for them: it writes down what it is told.

#include <fmt/format.h>

#include "common/words.hpp"
#include "server/scheduler/lifecycle.hpp"

namespace hone::server {

JobRow Lifecycle::open_client_job(JobRow job, const Json& spec) {
  job.client->heard_at = now_;
  add(job, spec, {});
  enter(job, Status::queued, fmt::format("Started by {} on {}.", job.owner, job.client->host));
  return job;
}

void Lifecycle::hear_client(JobRow& job, std::span<const wire::NumberedReport> reports) {
  job.client->heard_at = now_;
  // No client gives this class, so the server did, when it fell silent.
  if (job.error && job.error->failure_class == FailureClass::worker_lost) revive_client_job(job);
  for (const wire::NumberedReport& numbered : reports) {
    if (numbered.number <= job.client->last_report) continue;
    job.client->last_report = numbered.number;
    if (has_ended(job.status) || !numbered.report) continue;
    report_seconds_ = numbered.seconds;
    std::optional<AssignmentRow> attempt = open_assignment_of(job);
    if (!attempt) {
      if (std::holds_alternative<wire::Began>(*numbered.report)) begin_client_attempt(job);
      continue;
    }
    sender_ = &attempt->parts.front();
    std::visit(Overloaded{[&](const wire::Log& log) { on(*attempt, log); },
                          [&](const wire::Spawned& spawned) { on(*attempt, spawned); },
                          [&](const wire::Ended& ended) { end_client_attempt(job, *attempt, ended); },
                          [](const auto& /*of_workers_only*/) {}},
               *numbered.report);
    store_.save(*attempt);
  }
  store_.save(job);
}

void Lifecycle::begin_client_attempt(JobRow& job) {
  const int64_t number = std::ssize(store_.assignments_of(job.id)) + 1;
  store_.save(AssignmentRow{.id = fmt::format("{}-{}", job.id, random_hex(6)),
                            .job = job.id,
                            .attempt = number,
                            .status = Status::running,
                            .worker = job.client->host,
                            .device = {.accelerator = "unknown"},
                            .parts = {{job.client->host}},
                            .sheet = {.clock = report_seconds_, .phase = "training"},
                            .by_client = true,
                            .created_at = now_});
  enter(job, Status::running, fmt::format("Running on {}, under hone run.", job.client->host));
}

void Lifecycle::end_client_attempt(JobRow& job, AssignmentRow& attempt, const wire::Ended& ended) {
  attempt.sheet.finish_step(ended.step, report_seconds_);
  if (!ended.verdict) {
    end(attempt, Status::succeeded);
    return enter(job, Status::succeeded, "The command finished.");
  }
  const Verdict& verdict = *ended.verdict;
  // Its scheduler or its owner stopped it, and will start it again if they want to: nobody need be woken.
  if (verdict.action == Action::stop && verdict.failure.failure_class == FailureClass::preempted &&
      verdict.failure.from_outside) {
    end(attempt, Status::cancelled);
    return enter(job, Status::cancelled, fmt::format("Stopped by a signal on {}.", job.client->host));
  }
  end(attempt, Status::failed);
  record_failure(job, attempt, verdict.failure, verdict);
  if (verdict.action == Action::stop) return fail_job(job, verdict.failure);
  job.not_before = now_ + std::chrono::seconds(std::clamp<int64_t>(verdict.delay_seconds, 0, 86'400));
  enter(job, Status::queued, verdict.reason());
}

void Lifecycle::lose_client(JobRow job, double silent_seconds) {
  const Failure failure{
      FailureClass::worker_lost,
      fmt::format("hone run on {} was silent for {}", job.client->host, format_duration(silent_seconds)),
      "check that machine; if only the network is down, the job comes back by itself"};
  if (std::optional<AssignmentRow> attempt = open_assignment_of(job)) {
    attempt->sheet.book(attempt->clock_at(now_));
    end(*attempt, Status::failed);
    attempt->stop_by = now_;  // Marks it as one that its client may still be running.
    store_.save(*attempt);
    record_failure(job, *attempt, failure, {.failure = failure});
  }
  fail_job(job, failure);
}

void Lifecycle::revive_client_job(JobRow& job) {
  std::vector<AssignmentRow> attempts = store_.assignments_of(job.id);
  const bool was_running = !attempts.empty() && attempts.back().stop_by;
  if (was_running) {
    AssignmentRow& attempt = attempts.back();
    attempt.status = Status::running;
    attempt.stop_by.reset();
    attempt.finished_at.reset();
    store_.save(attempt);
  }
  job.status_since = now_;  // It was never paused.
  enter(job, was_running ? Status::running : Status::queued,
        fmt::format("Back in touch with hone run on {}.", job.client->host));
}

}  // namespace hone::server
