// Jobs, their assignments, and the workers that hold them.

#include "server/store/store.hpp"

namespace hone::server {

void Store::add_job(const JobRow& job, const JobSpec& spec, const std::set<std::string>& files) {
  save(job);
  database_.run("INSERT INTO job_documents (job, spec) VALUES (?, ?)", job.id, spec.document);
  for (const std::string& tag : spec.tags) database_.run("INSERT OR IGNORE INTO job_tags VALUES (?, ?)", job.id, tag);
  for (const std::string& id : files) database_.run("INSERT INTO job_files VALUES (?, ?)", job.id, id);
}

void Store::save(const JobRow& job) { database_.put("jobs", "id", job); }

void Store::set_preflight(const std::string& job, const Preflight& report) {
  database_.run("UPDATE job_documents SET preflight = ? WHERE job = ?", report, job);
}

void Store::delete_dry_runs(const std::optional<std::string>& id) {
  if (id) {
    database_.run("DELETE FROM jobs WHERE dry_run AND id = ?", *id);
  } else {
    database_.run("DELETE FROM jobs WHERE dry_run");
  }
}

std::optional<JobRow> Store::job(const std::string& id) {
  return first<JobRow>(database_.run("SELECT * FROM jobs WHERE id = ?", id));
}

std::optional<JobRow> Store::job_with_key(const std::string& owner, const std::string& idempotency_key) {
  return first<JobRow>(
      database_.run("SELECT * FROM jobs WHERE owner = ? AND idempotency_key = ?", owner, idempotency_key));
}

Json Store::spec(const std::string& job) {
  return database_.value("SELECT spec FROM job_documents WHERE job = ?", job);
}

Json Store::preflight(const std::string& job) {
  return database_.value("SELECT preflight FROM job_documents WHERE job = ?", job);
}

std::vector<FileRow> Store::files_of(const std::string& job) {
  return all<FileRow>(database_.run("SELECT files.* FROM job_files JOIN files ON id = file WHERE job = ?", job));
}

Listing Store::jobs(const Page& page, std::optional<Status> status, const std::optional<std::string>& tag) {
  return paged(R"(
      SELECT * FROM jobs WHERE NOT dry_run AND status = coalesce(?1, status)
      AND (?2 IS NULL OR EXISTS (SELECT 1 FROM job_tags WHERE job = jobs.id AND tag = ?2)))",
               {Json(status), Json(tag)}, "position", position_in("jobs", page), page);
}

std::vector<JobRow> Store::waiting_jobs() {
  return all<JobRow>(database_.run(R"(
      SELECT * FROM jobs WHERE status IN ('validating', 'queued')
      AND NOT EXISTS (SELECT 1 FROM assignments WHERE job = jobs.id AND finished_at IS NULL) ORDER BY position)"));
}

int64_t Store::count_waiting(bool dry_run) {
  return database_.value("SELECT count(*) FROM jobs WHERE status IN ('validating', 'queued') AND dry_run = ?", dry_run)
      .get<int64_t>();
}

void Store::save(const AssignmentRow& assignment) { database_.put("assignments", "id", assignment); }

void Store::delete_assignment(const std::string& id) { database_.run("DELETE FROM assignments WHERE id = ?", id); }

std::optional<AssignmentRow> Store::open_assignment(const std::string& id) {
  return first<AssignmentRow>(database_.run("SELECT * FROM assignments WHERE id = ? AND finished_at IS NULL", id));
}

std::vector<AssignmentRow> Store::open_assignments() {
  return all<AssignmentRow>(
      database_.run("SELECT * FROM assignments INDEXED BY open_assignments WHERE finished_at IS NULL ORDER BY job"));
}

std::vector<AssignmentRow> Store::assignments_of(const std::string& job) {
  return all<AssignmentRow>(database_.run("SELECT * FROM assignments WHERE job = ? ORDER BY attempt", job));
}

void Store::save(const WorkerRow& worker) { database_.put("workers", "name", worker); }

std::vector<WorkerRow> Store::all_workers() { return all<WorkerRow>(database_.run("SELECT * FROM workers")); }

Listing Store::workers(const Page& page) {
  return paged("SELECT * FROM workers WHERE NOT builtin", {}, "name", Json(page.after), page);
}

}  // namespace hone::server
