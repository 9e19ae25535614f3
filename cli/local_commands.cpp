#include <spdlog/spdlog.h>

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/preflight_report.hpp"
#include "cli/progress.hpp"
#include "cli/signals.hpp"
#include "cli/spec_file.hpp"
#include "common/environment.hpp"
#include "common/waiting.hpp"
#include "common/words.hpp"
#include "worker/agent/inventory.hpp"
#include "worker/agent/local_job.hpp"
#include "worker/agent/output_folder.hpp"

namespace hone::cli {
namespace {

// Shows a trainer's messages on their way to another sink.
class WatchingSink : public agent::Sink {
 public:
  WatchingSink(agent::Sink& next, ProgressBar& bar) : next_(next), bar_(bar) {}

  void on_log(std::string_view line) override { spdlog::info("{}", line); }

  void on_message(const piped::Up& message) override {
    next_.on_message(message);
    std::visit(Overloaded{[&](const piped::Phase& phase) { progress_.phase = phase.name; },
                          [&](const piped::Started& started) { start(started); },
                          [&](const piped::Stepped& stepped) { step(stepped.metrics); }, [](const auto&) {}},
               message);
    progress_.total_steps == 0 ? bar_.note(progress_.phase) : bar_.train(progress_);
  }

 private:
  void start(const piped::Started& started) {
    progress_ = {.step = started.step, .total_steps = started.total_steps};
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

  agent::Sink& next_;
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

// Checkpoints that were saved before a failure still count.
piped::Up train_into(agent::OutputFolder& folder, const piped::LocalJob& job, ProgressBar& bar,
                     const StopSignals& signals) {
  WatchingSink sink(folder, bar);
  try {
    piped::Up last = agent::run_trainer(agent::trainer_program(job.device.accelerator), folder.request(job), sink,
                                        {.stop = signals.token()});
    folder.settle();
    return last;
  } catch (const std::exception&) {
    folder.check_current();  // Losing its folder makes an attempt fail in many ways; this is the true cause.
    throw;
  }
}

std::optional<double> evaluation_at(const std::vector<EvalMetrics>& evaluations, int64_t step) {
  const auto found = std::ranges::find(evaluations, step, &EvalMetrics::step);
  return found == evaluations.end() ? std::nullopt : std::optional(found->eval_loss);
}

}  // namespace

int train_command(const Options& options) {
  const StopSignals signals;
  ProgressBar bar;
  const JobSpec spec = load_spec(options.spec_file, options.settings);
  agent::adapter_path(options.output);
  piped::LocalJob job = own_job(spec);
  job.device = agent::find_devices(spec.resources.accelerator, signals.token()).front();
  fetch_checked_model(job, agent::OutputFolder::pinned_revision(options.output, spec.model), bar, signals);

  agent::OutputFolder folder(options.output, {spec.model, job.model_revision}, spec.checkpoint.keep);
  const piped::Up last = train_into(folder, job, bar, signals);
  if (const auto* stopped = std::get_if<piped::Stopped>(&last)) {
    if (stopped->step == 0) throw interruption();
    throw Error(FailureClass::preempted, fmt::format("stopped with a checkpoint at step {}", stopped->step),
                "run the same command to resume");
  }
  const auto& result = std::get<piped::Finished>(last);
  const fs::path adapter = folder.publish(result);
  report_evaluation(evaluation_at(folder.evaluations(), 0), evaluation_at(folder.evaluations(), result.selected_step));
  print_line(adapter.string());
  return exit_done;
}

int check_command(const Options& options) {
  const StopSignals signals;
  ProgressBar bar;
  const JobSpec spec = load_spec(options.spec_file, options.settings);
  piped::LocalJob job = own_job(spec);
  job.device = agent::preflight_device(spec.resources.accelerator, signals.token());
  agent::fetch_job_model(job, std::nullopt, fetch_options(false, bar, signals));

  agent::Sink nowhere;
  WatchingSink sink(nowhere, bar);
  print_preflight(agent::run_preflight({.job = job, .samples = options.show}, sink, {.stop = signals.token()}),
                  options.json);
  return exit_done;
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
