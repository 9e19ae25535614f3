// Reading and cancelling jobs.

#include <fmt/format.h>

#include <algorithm>

#include "server/api/call.hpp"

namespace hone::server {
namespace {

Json render_attempt(const AssignmentRow& attempt) {
  const piped::Started started = attempt.started.value_or(piped::Started{});
  return {{"number", attempt.attempt},
          {"status", attempt.status},
          {"workers", Json::array({attempt.worker})},
          {"pids", attempt.pids},
          {"accelerator", attempt.device.accelerator},
          {"start_step", attempt.start_step()},
          {"started_at", unix_seconds(attempt.created_at)},
          {"finished_at", unix_seconds(attempt.finished_at)},
          {"exact", !started.inexact_because},
          {"inexact_because", started.inexact_because},
          {"plan", started.plan}};
}

Json render_failure(const std::optional<Failure>& failure) {
  Json json = failure;
  if (failure) json["message"] = explain(failure->cause, failure->fix);
  return json;
}

std::optional<double> seconds_left(const JobRow& job, const Progress& progress) {
  if (job.status != Status::running || !job.total_steps || !progress.seconds_per_step) return std::nullopt;
  return *progress.seconds_per_step * static_cast<double>(std::max<int64_t>(*job.total_steps - progress.step, 0));
}

}  // namespace

Json render_job(Store& store, const JobRow& job) {
  const Json spec = store.spec(job.id);
  const Progress progress = store.progress(job);
  Json attempts = Json::array();
  AssignmentRow open;
  for (const AssignmentRow& assignment : store.assignments_of(job.id)) {
    if (!assignment.finished_at) open = assignment;
    if (!assignment.is_preflight() && !assignment.is_offer()) attempts.push_back(render_attempt(assignment));
  }
  return {{"id", job.id},
          {"object", "job"},
          {"name", spec.at("name")},
          {"tags", spec.at("tags")},
          {"owner", job.owner},
          {"status", job.status},
          {"reason", job.reason},
          {"phase", open.phase},
          {"download", open.download},
          {"step", progress.step},
          {"total_steps", job.total_steps},
          {"loss", progress.loss},
          {"tokens_per_second", progress.tokens_per_second},
          {"seconds_left", seconds_left(job, progress)},
          {"first_eval_loss", progress.first_eval_loss},
          {"eval_loss", progress.eval_loss},
          {"selected_step", job.selected_step},
          {"created_at", unix_seconds(job.created_at)},
          {"started_at", unix_seconds(job.started_at)},
          {"finished_at", unix_seconds(job.finished_at)},
          {"model_revision", job.model_revision},
          {"attempts", attempts},
          {"preflight", store.preflight(job.id)},
          {"error", render_failure(job.error)},
          {"spec", spec}};
}

Reply list_jobs(const Call& call) {
  const std::optional<std::string> name = call.text("status");
  const std::optional<Status> status = name ? parse_status(*name) : std::nullopt;
  if (name && !status) {
    throw bad_parameter("status", *name, "validating, queued, running, paused, succeeded, failed or cancelled");
  }
  return list_response(call, Order::newest_first, [&](Store& store, const Page& page) {
    Listing listing = store.jobs(page, status, call.text("tag"));
    for (Json& row : listing.rows) row = render_job(store, row.get<JobRow>());
    return listing;
  });
}

Reply get_job(const Call& call) {
  Json job;
  call.controller.read([&](Store& store) { job = render_job(store, require_job(store, call.id())); });
  return json_response(job);
}

Reply cancel_job(const Call& call) {
  Json rendered;
  call.controller.write([&](Store& store, Instant now) {
    JobRow job = require_job(store, call.id());
    if (!has_ended(job.status)) Lifecycle(store, now).cancel(job);
    if (job.status != Status::cancelled) {
      throw Problem(409, "job_ended", fmt::format("{} has already {}", job.id, to_string(job.status)), "");
    }
    rendered = render_job(store, job);
  });
  return json_response(rendered);
}

Reply list_history(const Call& call, History which) {
  return list_response(call, Order::oldest_first, [&](Store& store, const Page& page) {
    return store.history(which, require_job(store, call.id()).id, page);
  });
}

}  // namespace hone::server
