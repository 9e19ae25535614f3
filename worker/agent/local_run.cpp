#include "worker/agent/local_run.hpp"

#include <spdlog/spdlog.h>

#include "common/clock.hpp"
#include "common/waiting.hpp"
#include "proto/recovery/recovery.hpp"
#include "worker/agent/output_folder.hpp"

namespace hone::agent {
namespace {

class LocalController : private Sink {
 public:
  LocalController(LocalRun run, Sink& watcher, const std::stop_token& stop)
      : run_(std::move(run)), spec_(parse_spec(run_.job.spec)), watcher_(watcher), stop_(stop) {}

  LocalResult run() {
    if (run_.checkpoint) OutputFolder::require_checkpoint(run_.output, *run_.checkpoint);
    while (true) {
      try {
        return attempt();
      } catch (const std::exception& exception) {
        recover(Failure::from(exception));
      }
    }
  }

 private:
  LocalResult attempt() {
    sheet_ = {.clock = watch_.seconds(), .known_step = std::max(sheet_.step, sheet_.known_step)};
    incident_ = {.device_model = run_.devices.front().name,
                 .max_restarts = spec_.recovery.max_restarts,
                 .learning_rate = spec_.train.learning_rate};
    run_.job.spec = spec_.document;
    run_.job.device = run_.devices.front();
    folder_.emplace(run_.output, ModelPin{spec_.model, run_.job.model_revision}, spec_.checkpoint.keep,
                    run_.checkpoint);
    sheet_.step = incident_.resumed_from = folder_->resumed_step().value_or(0);
    const piped::Up last = run_trainer(trainer_program(run_.job.device.accelerator), folder_->request(run_.job), *this,
                                       {.stop = stop_, .hang_seconds = spec_.recovery.hang_seconds});
    folder_->settle();
    if (const auto* stopped = std::get_if<piped::Stopped>(&last)) {
      if (stopped->step == 0) throw interruption();
      throw Error(FailureClass::preempted, fmt::format("stopped with a checkpoint at step {}", stopped->step),
                  "run the same command to resume");
    }
    const auto& finished = std::get<piped::Finished>(last);
    LocalResult result{folder_->publish(finished), eval_loss_at(folder_->evaluations(), 0),
                       eval_loss_at(folder_->evaluations(), finished.selected_step), time_};
    sheet_.book(watch_.seconds());
    result.time += sheet_.spent;
    return result;
  }

  // Returns when it is time for the next attempt, or throws.
  void recover(const Failure& failure) {
    if (folder_) folder_->check_current();  // Losing its folder makes an attempt fail in many ways; this is the cause.
    folder_.reset();                        // Checkpoints that were saved before the failure still count.
    // A mistaken start leaves the folder as it was.
    if (failure.failure_class == FailureClass::preempted || exit_code(failure.failure_class) == exit_bad_input)
      failure.raise();

    Verdict verdict = decide(failure);
    record(failure, verdict.action);
    if (verdict.action == Action::stop) {
      if (verdict.restart.checkpoint) verdict.failure.fix += fmt::format(", by adding{}", verdict.restart.arguments());
      verdict.failure.raise();
    }
    spdlog::warn("{}", verdict.reason());
    apply(verdict);
    failure.failure_class == FailureClass::hang ? sheet_.book_as_detection(watch_.seconds())
                                                : sheet_.book(watch_.seconds());
    time_ += sheet_.spent;
    time_.queued += static_cast<double>(verdict.delay_seconds);
    if (!pause_for(std::chrono::seconds(verdict.delay_seconds), stop_)) throw interruption();
  }

  Verdict decide(const Failure& failure) {
    incident_.failure = failure;
    incident_.step = sheet_.step;
    incident_.checkpoints = OutputFolder::checkpoint_steps(run_.output);
    if (!incident_.checkpoints.empty()) state_.note_progress(incident_.checkpoints.back());
    const bool any_model = failure.failure_class != FailureClass::unsupported_hardware;
    incident_.has_other_device = std::ranges::any_of(std::span(run_.devices).subspan(1), [&](const Device& device) {
      return any_model || device.name != incident_.device_model;
    });
    return decide_recovery(incident_, state_);
  }

  void apply(const Verdict& verdict) {
    if (verdict.action == Action::quarantine) run_.devices.erase(run_.devices.begin());
    if (verdict.action == Action::move) {
      std::erase_if(run_.devices, [&](const Device& device) { return device.name == incident_.device_model; });
    }
    if (verdict.restart.checkpoint) run_.checkpoint = verdict.restart.checkpoint;
    Json document = spec_.document;
    for (const std::string& setting : verdict.restart.settings) apply_override(document, setting);
    spec_ = parse_spec(document);
  }

  void record(const Failure& failure, Action action) const {
    Json line = {{"created_at", std::chrono::floor<std::chrono::seconds>(wall_clock()).time_since_epoch().count()},
                 {"step", sheet_.step},
                 {"device", run_.job.device.label()},
                 {"action", action}};
    line.update(Json(failure));
    try {
      File::append(run_.output / "failures.jsonl").write(dump_json(line) + '\n');
    } catch (const Error& error) {
      spdlog::debug("the failure is not recorded: {}", error.what());  // A full disk may be the failure.
    }
  }

  void on_log(std::string_view line) override { watcher_.on_log(line); }

  void on_message(const piped::Up& message) override {
    folder_->on_message(message);
    std::visit(Overloaded{[&](const piped::Planned& planned) { incident_.footprint = planned.footprint; },
                          [&](const piped::Started&) { run_.checkpoint.reset(); },
                          [&](const piped::Phase& phase) { sheet_.enter(phase.name, watch_.seconds()); },
                          [&](const piped::Stepped& step) { sheet_.finish_step(step.metrics.step, watch_.seconds()); },
                          [](const auto&) {}},
               message);
    watcher_.on_message(message);
  }

  LocalRun run_;
  JobSpec spec_;
  Sink& watcher_;
  std::stop_token stop_;
  RecoveryState state_;
  Stopwatch watch_;
  TimeSpent time_;  // Of the attempts that have ended.
  // Of the current attempt.
  std::optional<OutputFolder> folder_;
  Incident incident_;
  Timesheet sheet_;
};

}  // namespace

LocalResult train_locally(LocalRun run, Sink& watcher, const std::stop_token& stop) {
  return LocalController(std::move(run), watcher, stop).run();
}

}  // namespace hone::agent
