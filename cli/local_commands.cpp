#include <spdlog/spdlog.h>

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/preflight_report.hpp"
#include "cli/progress.hpp"
#include "cli/signals.hpp"
#include "cli/spec_file.hpp"
#include "common/environment.hpp"
#include "common/words.hpp"
#include "proto/hardware/catalog.hpp"
#include "worker/agent/inventory.hpp"
#include "worker/agent/local_job.hpp"
#include "worker/agent/local_run.hpp"
#include "worker/agent/output_folder.hpp"

namespace hone::cli {
namespace {

// Shows a trainer's messages.
class WatchingSink : public agent::Sink {
 public:
  explicit WatchingSink(ProgressBar& bar) : bar_(bar) {}

  void on_log(int rank, std::string_view line) override {
    spdlog::info("{}{}", rank == 0 ? "" : fmt::format("[rank{}] ", rank), line);
  }

  void on_message(const piped::Up& message) override {
    std::visit(Overloaded{[&](const piped::Phase& phase) { progress_.phase = phase.name; },
                          [&](const piped::Started& started) { start(started); },
                          [&](const piped::Stepped& stepped) { step(stepped.metrics); }, [](const auto&) {}},
               message);
    progress_.total_steps == 0 ? bar_.note(progress_.phase) : bar_.train(progress_);
  }

 private:
  void start(const piped::Started& started) {
    progress_ = {.step = started.step, .total_steps = started.total_steps};
    steps_seen_ = 0;
    if (started.step > 0) spdlog::info("resuming from step {}", started.step);
    if (started.inexact_because) spdlog::warn("this resume is not bit for bit: {}", *started.inexact_because);
  }

  // The pace leaves out the first step, which follows an evaluation and warms caches.
  void step(const StepMetrics& metrics) {
    if (steps_seen_ == 0) {
      since_first_step_.restart();
    } else {
      const auto steps_left = static_cast<double>(progress_.total_steps - metrics.step);
      progress_.seconds_left = since_first_step_.seconds() / static_cast<double>(steps_seen_) * steps_left;
    }
    ++steps_seen_;
    progress_.step = metrics.step;
    progress_.loss = metrics.loss;
    progress_.tokens_per_second = metrics.tokens_per_second;
  }

  ProgressBar& bar_;
  TrainingProgress progress_;
  int64_t steps_seen_ = 0;
  Stopwatch since_first_step_;
};

agent::FetchOptions fetch_options(bool weights, ProgressBar& bar, const StopSignals& signals) {
  const auto progress = [&bar](std::string_view name, uint64_t bytes, uint64_t total_bytes) {
    bar.transfer("downloading", name, bytes, total_bytes);
  };
  return {.weights = weights, .progress = progress, .stop = signals.token()};
}

// The person who runs the command may name any path that they can read.
piped::LocalJob own_job(const JobSpec& spec) {
  piped::LocalJob job = agent::locate_inputs(spec, AllowedPaths(std::array{fs::path("/")}));
  job.cache_folder = cache_home() / "hone/tokens";
  return job;
}

// A mistake in the data is found before the gigabytes of weights are fetched. Training then finds its tokens cached.
void fetch_checked_model(piped::LocalJob& job, const std::optional<std::string>& pinned, ProgressBar& bar,
                         const StopSignals& signals) {
  if (!pinned && agent::parse_hub_id(job.model_id)) {
    piped::LocalJob trial = job;
    agent::fetch_job_model(trial, std::nullopt, fetch_options(false, bar, signals));
    agent::Sink nowhere;
    agent::run_preflight({.job = trial}, nowhere, {.stop = signals.token()});
  }
  agent::fetch_job_model(job, pinned, fetch_options(true, bar, signals));
}

}  // namespace

int train_command(const Options& options) {
  const StopSignals signals;
  ProgressBar bar;
  const JobSpec spec = load_spec(options.spec_file, options.settings);
  agent::adapter_path(options.output);
  const auto fetch_model = [&](piped::LocalJob& job) {
    fetch_checked_model(job, agent::OutputFolder::pinned_revision(options.output, spec.model), bar, signals);
  };
  WatchingSink sink(bar);
  const agent::LocalResult result = agent::train_locally(
      {options.output, own_job(spec), agent::find_devices(spec.resources.accelerator, signals.token()),
       options.checkpoint, agent::find_launch(), fetch_model},
      sink, signals.token());
  if (result.adapter.empty()) return exit_done;
  spdlog::info("time: {}", result.time.describe());
  report_evaluation(result.first_eval_loss, result.eval_loss);
  print_line(result.adapter.string());
  return exit_done;
}

int check_command(const Options& options) {
  const StopSignals signals;
  ProgressBar bar;
  const JobSpec spec = load_spec(options.spec_file, options.settings);
  piped::LocalJob job = own_job(spec);
  job.device = options.gpu.empty() ? agent::preflight_device(spec.resources.accelerator, signals.token())
                                   : describe_card(find_card(options.gpu));
  agent::fetch_job_model(job, std::nullopt, fetch_options(false, bar, signals));

  WatchingSink sink(bar);
  const Preflight report = agent::run_preflight({.job = job, .samples = options.show}, sink, {.stop = signals.token()});
  print_preflight(report, options.json);
  return report.shortage && !options.gpu.empty() ? exit_failed : exit_done;
}

int fetch_command(const Options& options) {
  const StopSignals signals;
  ProgressBar bar;
  std::error_code absent;
  if (fs::is_directory(options.model, absent)) {
    print_line(fs::canonical(options.model).string());
    return exit_done;
  }
  const std::optional<agent::HubId> id = agent::parse_hub_id(options.model);
  if (!id) {
    throw Error(FailureClass::bad_config, fmt::format("{} is neither a folder nor a hub id", excerpt(options.model)),
                "write an id as owner/name or owner/name@revision");
  }
  print_line(agent::fetch_model(*id, fetch_options(true, bar, signals)).folder.string());
  return exit_done;
}

}  // namespace hone::cli
