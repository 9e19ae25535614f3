// What a job leaves behind: events, metrics and logs.

#include <fmt/format.h>

#include <limits>

#include "server/store/store.hpp"

namespace hone::server {
namespace {

// The time left is judged from this many steps, since their lengths vary with their rows.
constexpr int recent_steps = 20;

struct HistoryTable {
  std::string_view name;
  std::string_view columns;
};

// In the order of History.
constexpr std::array history_tables{
    HistoryTable{"metrics", "attempt, fields"},
    HistoryTable{"events", "level, type, message"},
    HistoryTable{"checkpoints", "attempt, step, path, bytes, eval_loss"},
};

}  // namespace

void Store::add_event(const std::string& job, std::string_view level, std::string_view type, std::string_view message,
                      Instant now) {
  database_.run("INSERT INTO events (job, created_at, level, type, message) VALUES (?, ?, ?, ?, ?)", job, now, level,
                type, message);
}

void Store::add_metric_row(const AssignmentRow& from, std::string_view kind, const Json& fields, Instant now) {
  database_.run(
      "INSERT OR REPLACE INTO metrics (job, created_at, attempt, kind, step, fields) VALUES (?, ?, ?, ?, ?, ?)",
      from.job, now, from.attempt, kind, fields.at("step"), fields);
  outdate_spans(from.job, fields.at("step"));
}

void Store::add_metrics(const AssignmentRow& from, const StepMetrics& metrics, Instant now) {
  add_metric_row(from, "step", metrics, now);
}

void Store::add_metrics(const AssignmentRow& from, const EvalMetrics& metrics, Instant now) {
  add_metric_row(from, "eval", metrics, now);
  // A stop saves without waiting for an evaluation, which then comes after its checkpoint.
  database_.run("UPDATE checkpoints SET eval_loss = ? WHERE job = ? AND step = ?", metrics.eval_loss, from.job,
                metrics.step);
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
  database_.run("DELETE FROM metrics WHERE job = ? AND kind IN ('eval', 'step') AND step > ?", job, step);
  outdate_spans(job, step + 1);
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
      SELECT id, job, created_at / 1000 AS created_at, level, type, message FROM events
      WHERE id > ? AND NOT (SELECT dry_run FROM jobs WHERE jobs.id = job) ORDER BY id LIMIT ?)",
                       id, limit);
}

int64_t Store::last_event() { return database_.value("SELECT coalesce(max(id), 0) FROM events").get<int64_t>(); }

Progress Store::progress(const JobRow& job) {
  const auto latest = [&](std::string_view kind, int64_t up_to_step, int count) {
    return database_.run(
        "SELECT fields FROM metrics WHERE job = ? AND kind = ? AND step <= ? ORDER BY step DESC LIMIT ?", job.id, kind,
        up_to_step, count);
  };
  const auto eval_loss = [&](int64_t up_to_step) {
    const std::vector<Json> rows = latest("eval", up_to_step, 1);
    return rows.empty() ? std::nullopt : std::optional(rows.front().front().get<EvalMetrics>().eval_loss);
  };
  constexpr int64_t any_step = std::numeric_limits<int64_t>::max();
  Progress progress{.first_eval_loss = eval_loss(0), .eval_loss = eval_loss(job.selected_step.value_or(any_step))};

  double seconds = 0;
  int timed_steps = 0;
  for (const Json& row : latest("step", any_step, job.status == Status::running ? recent_steps : 1)) {
    const auto metrics = row.front().get<StepMetrics>();
    if (!progress.loss) {
      progress.step = metrics.step;
      progress.loss = metrics.loss;
      progress.tokens_per_second = metrics.tokens_per_second;
      progress.mfu = metrics.mfu;
    }
    if (metrics.tokens_per_second <= 0) continue;
    seconds += static_cast<double>(metrics.tokens) / metrics.tokens_per_second;
    ++timed_steps;
  }
  if (timed_steps > 0) progress.seconds_per_step = seconds / timed_steps;
  return progress;
}

}  // namespace hone::server
