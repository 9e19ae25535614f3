// Where a job has got to, from the latest of its metrics.

#include <limits>

#include "proto/messages/summaries.hpp"
#include "server/store/store.hpp"

namespace hone::server {
namespace {

// The time left is judged from this many steps, since their lengths vary with their rows.
constexpr int recent_steps = 20;
constexpr int64_t any_step = std::numeric_limits<int64_t>::max();

template <class Metrics>
std::optional<Metrics> first_metrics(const std::vector<Json>& rows) {
  return rows.empty() ? std::nullopt : std::optional(rows.front().front().get<Metrics>());
}

std::optional<double> mean_eval_loss(const std::map<std::string, AdapterProgress>& adapters,
                                     std::optional<EvalMetrics> AdapterProgress::* which) {
  double sum = 0;
  int count = 0;
  for (const auto& [name, adapter] : adapters) {
    if (const std::optional<EvalMetrics>& evaluation = adapter.*which) {
      sum += evaluation->eval_loss;
      ++count;
    }
  }
  return count == 0 ? std::nullopt : std::optional(sum / count);
}

}  // namespace

// One seek for each, where DISTINCT would read every row.
std::vector<std::string> Store::adapters_with_metrics(const std::string& job) {
  std::vector<std::string> names;
  for (Json name = database_.value("SELECT min(adapter) FROM metrics WHERE job = ?", job); !name.is_null();
       name = database_.value("SELECT min(adapter) FROM metrics WHERE job = ? AND adapter > ?", job, name)) {
    names.push_back(name);
  }
  return names;
}

std::vector<Json> Store::latest_metrics(const std::string& job, const std::string& adapter, std::string_view kind,
                                        int64_t up_to_step, int count) {
  return database_.run(
      "SELECT fields FROM metrics WHERE job = ? AND adapter = ? AND kind = ? AND step <= ? ORDER BY step DESC LIMIT ?",
      job, adapter, kind, up_to_step, count);
}

std::optional<double> Store::eval_loss_at(const std::string& job, int64_t step) {
  std::vector<EvalMetrics> latest;
  for (const std::string& adapter : adapters_with_metrics(job)) {
    if (auto evaluation = first_metrics<EvalMetrics>(latest_metrics(job, adapter, "eval", step, 1)))
      latest.push_back(std::move(*evaluation));
  }
  return hone::eval_loss_at(latest, step);
}

AdapterProgress Store::progress_of(const JobRow& job, const std::string& adapter) {
  AdapterProgress progress{first_metrics<StepMetrics>(latest_metrics(job.id, adapter, "step", any_step, 1)),
                           first_metrics<EvalMetrics>(latest_metrics(job.id, adapter, "eval", 0, 1))};
  // Each of several adapters has a best step of its own, which the job's selected step cannot name.
  const bool has_own_best =
      !adapter.empty() && job.selected_step &&
      database_.value("SELECT spec ->> '$.checkpoint.select' FROM job_documents WHERE job = ?", job.id) == "best";
  const int64_t up_to_step = adapter.empty() ? job.selected_step.value_or(any_step) : any_step;
  progress.evaluation =
      first_metrics<EvalMetrics>(has_own_best ? database_.run(R"(
      SELECT fields FROM metrics WHERE job = ? AND adapter = ? AND kind = 'eval'
      ORDER BY fields ->> 'eval_loss', step LIMIT 1)",
                                                              job.id, adapter)
                                              : latest_metrics(job.id, adapter, "eval", up_to_step, 1));
  return progress;
}

Progress Store::progress(const JobRow& job) {
  Progress progress;
  std::string leader;
  for (const std::string& name : adapters_with_metrics(job.id)) {
    const std::optional<StepMetrics>& last = (progress.adapters[name] = progress_of(job, name)).last_step;
    if (!last || last->step <= progress.step) continue;
    progress.step = last->step;
    leader = name;
  }
  // One that diverged is no part of the result.
  std::map<std::string, AdapterProgress> judged = progress.adapters;
  if (const auto files = judged.size() > 1 ? folder(job.id, "adapters") : std::vector<FileDigest>(); !files.empty()) {
    std::erase_if(judged, [&](const auto& entry) {
      return std::ranges::none_of(files,
                                  [&](const FileDigest& file) { return file.name.starts_with(entry.first + '/'); });
    });
  }
  progress.first_eval_loss = mean_eval_loss(judged, &AdapterProgress::first_evaluation);
  progress.eval_loss = mean_eval_loss(judged, &AdapterProgress::evaluation);

  // A step's reports come one by one, so an adapter that is one behind is taken to be still training.
  const bool running = job.status == Status::running;
  std::vector<StepMetrics> parts;
  for (const auto& [name, adapter] : progress.adapters) {
    if (adapter.last_step && adapter.last_step->step >= progress.step - (running ? 1 : 0))
      parts.push_back(*adapter.last_step);
  }
  if (parts.empty()) return progress;
  const StepMetrics joint = joint_step(parts);
  progress.loss = joint.loss;
  progress.tokens_per_second = joint.tokens_per_second;
  progress.mfu = joint.mfu;
  if (!running) return progress;
  progress.seconds_per_step = database_
                                  .value(R"(
      SELECT avg(1.0 * (fields ->> 'tokens') / nullif(max(fields ->> 'tokens_per_second', 0), 0)) FROM (
        SELECT fields FROM metrics WHERE job = ? AND adapter = ? AND kind = 'step' ORDER BY step DESC LIMIT ?))",
                                         job.id, leader, recent_steps)
                                  .get<std::optional<double>>();
  return progress;
}

}  // namespace hone::server
