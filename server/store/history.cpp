// What a job leaves behind: events, metrics and logs.

#include <fmt/format.h>

#include <limits>

#include "server/store/store.hpp"

namespace hone::server {
namespace {

struct HistoryTable {
  std::string_view name;
  std::string_view columns;
};

// In the order of History.
constexpr std::array history_tables{
    HistoryTable{"metrics", "attempt, fields"},
    HistoryTable{"events", "level, type, message, actor"},
    HistoryTable{"checkpoints", "attempt, step, path, bytes, eval_loss"},
    HistoryTable{"samples", "attempt, step, nullif(adapter, '') AS adapter, row, prompt, reference, output"},
};

}  // namespace

void Store::add_event(const std::string& job, std::string_view level, std::string_view type, std::string_view message,
                      Instant now) {
  database_.run("INSERT INTO events (job, created_at, level, type, message, actor) VALUES (?, ?, ?, ?, ?, ?)", job, now,
                level, type, message, actor_);
}

void Store::add_warning(const std::string& job, const std::string& message, Instant now) {
  if (std::ranges::count(warnings(job), message) == 0) add_event(job, "warn", "warning", message, now);
}

std::vector<std::string> Store::warnings(const std::string& job) {
  std::vector<std::string> messages;
  for (const Json& row : database_.run(R"(
      SELECT type, message FROM events INDEXED BY warnings_by_job
      WHERE job = ? AND type IN ('validating', 'warning') ORDER BY id)",
                                       job)) {
    if (row["type"] == "validating") {
      messages.clear();
    } else {
      messages.push_back(row["message"]);
    }
  }
  return messages;
}

void Store::add_metric_row(const AssignmentRow& from, std::string_view kind, const Json& fields, Instant now) {
  const std::string adapter = fields.value("adapter", "");
  const int64_t changed_before = rows_changed();
  database_.run("DELETE FROM metrics WHERE job = ? AND adapter = ? AND kind = ? AND step = ?", from.job, adapter, kind,
                fields.at("step"));
  const bool is_new = rows_changed() == changed_before;
  database_.run(
      "INSERT INTO metrics (job, created_at, attempt, adapter, kind, step, fields) VALUES (?, ?, ?, ?, ?, ?, ?)",
      from.job, now, from.attempt, adapter, kind, fields.at("step"), fields);
  is_new ? add_to_spans(from.job, adapter, fields) : outdate_spans(from.job, adapter, fields.at("step"));
}

void Store::add_metrics(const AssignmentRow& from, const StepMetrics& metrics, Instant now) {
  add_metric_row(from, "step", metrics, now);
}

void Store::add_metrics(const AssignmentRow& from, const EvalMetrics& metrics, Instant now) {
  add_metric_row(from, "eval", metrics, now);
  // A stop saves without waiting for an evaluation, which then comes after its checkpoint.
  database_.run("UPDATE checkpoints SET eval_loss = ? WHERE job = ? AND step = ?", eval_loss_at(from.job, metrics.step),
                from.job, metrics.step);
}

void Store::add_sample(const AssignmentRow& from, const GeneratedSample& sample, Instant now) {
  database_.run(R"(
      INSERT OR REPLACE INTO samples (job, created_at, attempt, step, adapter, row, prompt, reference, output)
      VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?))",
                from.job, now, from.attempt, sample.step, sample.adapter.value_or(""), sample.row, sample.prompt,
                sample.reference, sample.output);
}

void Store::add_log(const AssignmentRow& from, const wire::Log& log, Instant now) {
  auto id = database_.value("SELECT coalesce(max(id), 0) FROM logs WHERE job = ?", from.job).get<int64_t>();
  for (const std::string& line : log.lines) {
    database_.run("INSERT INTO logs VALUES (?, ?, ?, ?, ?, ?)", from.job, ++id, now, from.attempt, log.rank,
                  line.substr(0, log_line_bytes_max));
  }
  database_.run("DELETE FROM logs WHERE job = ? AND id <= ?", from.job, id - log_lines_max);
}

void Store::supersede_after(const std::string& job, int64_t step) {
  // A run that starts afresh measures its start again, perhaps with other adapters or rows.
  const int64_t first = step == 0 ? 0 : step + 1;
  for (const std::string& adapter : adapters_with_metrics(job)) {
    database_.run("DELETE FROM metrics WHERE job = ? AND adapter = ? AND kind IN ('eval', 'step') AND step >= ?", job,
                  adapter, first);
    outdate_spans(job, adapter, first);
  }
  database_.run("DELETE FROM samples WHERE job = ? AND step >= ?", job, first);
  drop_checkpoints(job, step + 1, std::numeric_limits<int64_t>::max());
}

Listing Store::history(History which, const std::string& job, const Page& page) {
  const HistoryTable& table = history_tables.at(static_cast<size_t>(which));
  Listing listing = paged(
      fmt::format("SELECT id, created_at / 1000 AS created_at, {} FROM {} WHERE job = ?", table.columns, table.name),
      {Json(job)}, "id", numeric_cursor(page), page);
  if (which != History::metrics) return listing;
  for (Json& row : listing.rows) {
    const Json fields = std::move(row["fields"]);
    row.erase("fields");
    row.update(fields);
  }
  return listing;
}

Listing Store::logs(const std::string& job, const LogFilter& filter, const Page& page) {
  return paged(R"(
      SELECT id, created_at / 1000 AS created_at, attempt, rank, text FROM logs
      WHERE job = ?1 AND rank = coalesce(?2, rank) AND attempt = coalesce(?3, attempt)
      AND (?4 IS NULL OR instr(lower(text), lower(?4))))",
               {Json(job), Json(filter.rank), Json(filter.attempt), Json(filter.text)}, "id", numeric_cursor(page),
               page);
}

std::vector<Json> Store::events_after(int64_t id, int64_t limit) {
  return database_.run(R"(
      SELECT id, job, created_at / 1000 AS created_at, level, type, message, actor FROM events
      WHERE id > ? AND NOT (SELECT dry_run FROM jobs WHERE jobs.id = job) ORDER BY id LIMIT ?)",
                       id, limit);
}

int64_t Store::last_event() { return database_.value("SELECT coalesce(max(id), 0) FROM events").get<int64_t>(); }

}  // namespace hone::server
