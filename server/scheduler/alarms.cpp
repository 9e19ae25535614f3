#include "server/scheduler/alarms.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/words.hpp"

namespace hone::server {
namespace {

constexpr std::string_view failed_kind = "job_failed";
constexpr std::string_view stalled_kind = "job_stalled";
constexpr std::string_view quarantined_kind = "device_quarantined";

std::string subject_of(const QuarantineRow& quarantine) { return quarantine.worker + ' ' + quarantine.device_key; }

std::string title_of(const AlertRow& alert) {
  return alert.job_name ? fmt::format("{} ({})", alert.job, excerpt(*alert.job_name)) : alert.job;
}

}  // namespace

std::string resume_command(const JobRow& job) {
  if (!job.client) return fmt::format("hone resume {}{}", job.id, job.offer.arguments());
  std::string command = job.client->output ? "hone" : "hone run --";
  for (const std::string& word : job.client->command) command += ' ' + shell_word(word);
  return command;
}

AlertRow Alarms::about(const JobRow& job, std::string_view kind, std::string subject) {
  const Json spec = store_.spec(job.id);
  return {.id = "alert-" + random_hex(6),
          .kind = std::string(kind),
          .subject = std::move(subject),
          .severity = "critical",
          .status = "firing",
          .job = job.id,
          .job_name = spec.at("name").get<std::optional<std::string>>(),
          .owner = job.owner,
          .command = resume_command(job),
          .created_at = now_};
}

void Alarms::job_failed(const JobRow& job) {
  if (job.dry_run) return;
  AlertRow alert = about(job, failed_kind, job.id);
  // Whoever submitted it a moment ago is still there to see that, and no training is lost.
  if (!job.started_at) alert.severity = "warning";
  const std::vector<AssignmentRow> attempts = store_.assignments_of(job.id);
  if (!attempts.empty()) alert.worker = attempts.back().worker;
  alert.failure = job.error;
  alert.summary = fmt::format("{} failed: {}.", title_of(alert), first_line(job.error->cause));
  store_.save(alert, now_);
}

void Alarms::job_no_longer_failed(const JobRow& job) { resolve(failed_kind, job.id); }

void Alarms::job_succeeded(const JobRow& job) {
  const auto name = store_.spec(job.id).at("name").get<std::optional<std::string>>();
  if (!name || job.dry_run) return;
  for (AlertRow& alert : store_.open_alerts(failed_kind, name)) {
    // The jobs of a sweep share a name too, but were there before one of them failed.
    if (alert.owner == job.owner && alert.created_at <= job.created_at) resolve(alert);
  }
}

void Alarms::quarantined(const QuarantineRow& quarantine, const JobRow& job, const Failure& failure) {
  if (store_.open_alert(quarantined_kind, subject_of(quarantine))) return;
  AlertRow alert = about(job, quarantined_kind, subject_of(quarantine));
  alert.severity = "warning";  // The job goes on elsewhere, and stalls if it cannot.
  alert.worker = quarantine.worker;
  alert.failure = failure;
  alert.summary = fmt::format("{} of worker {} is quarantined: {}.", quarantine.device, quarantine.worker,
                              first_line(failure.cause));
  alert.command = fmt::format("hone restore {} --device {}", quarantine.worker, shell_word(quarantine.device_key));
  store_.save(alert, now_);
}

void Alarms::restored(const QuarantineRow& quarantine) { resolve(quarantined_kind, subject_of(quarantine)); }

void Alarms::review_stalls(Instant stuck_before) {
  const std::vector<Stall> stalls = store_.stalls(stuck_before);
  std::vector<AlertRow> open = store_.open_alerts(stalled_kind);
  for (AlertRow& alert : open) {
    if (std::ranges::count(stalls, alert.subject, &Stall::stuck_on) == 0) resolve(alert);
  }
  for (const Stall& stall : stalls) {
    if (!stall.waiting || std::ranges::count(open, stall.stuck_on, &AlertRow::subject) > 0) continue;
    const JobRow job = store_.job(stall.oldest_job).value();
    AlertRow alert = about(job, stalled_kind, stall.stuck_on);
    const std::string others =
        stall.jobs > 1 ? fmt::format(", along with {}", counted(stall.jobs - 1, "other job")) : "";
    alert.summary = fmt::format("{} has been stalled for {}{}. {}", title_of(alert),
                                format_duration(in_seconds(now_ - *job.stuck_since)), others, job.reason);
    store_.save(alert, now_);
  }
}

void Alarms::acknowledge(AlertRow& alert, const std::string& by) {
  if (alert.status != "firing") return;
  alert.status = "acknowledged";
  alert.acknowledged_at = now_;
  alert.acknowledged_by = by;
  store_.save(alert, now_);
}

void Alarms::resolve(AlertRow& alert) {
  if (alert.resolved_at) return;
  alert.status = "resolved";
  alert.resolved_at = now_;
  store_.save(alert, now_);
}

void Alarms::resolve(std::string_view kind, const std::string& subject) {
  if (std::optional<AlertRow> alert = store_.open_alert(kind, subject)) resolve(*alert);
}

}  // namespace hone::server
