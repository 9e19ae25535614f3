#include "worker/trainer/engine/training.hpp"

#include <spdlog/spdlog.h>

#include <cmath>

#include "common/words.hpp"
#include "proto/spec/keys.hpp"
#include "worker/trainer/checkpoint/saver.hpp"
#include "worker/trainer/engine/plan.hpp"
#include "worker/trainer/engine/sizing.hpp"
#include "worker/trainer/optim/schedule.hpp"

namespace hone::trainer {
namespace {

// The steps of one attempt, with their evaluations and checkpoints.
class TrainingLoop {
 public:
  // `start` is the checkpoint that the learner was restored from, or step 0 of a fresh run.
  TrainingLoop(const Job& job, Learner& learner, const Backend& backend, Supervisor& supervisor, fs::path folder,
               Checkpoint start)
      : job_(job),
        learner_(learner),
        backend_(backend),
        supervisor_(supervisor),
        folder_(std::move(folder)),
        progress_(std::move(start)),
        saved_step_(progress_.step) {}

  piped::Up run() {
    const int64_t total = job_.order.total_steps();
    const int64_t eval_every = job_.spec.train.eval_every_steps.value_or((total + 9) / 10);
    if (progress_.step == 0 || progress_.owes_evaluation) evaluate();
    supervisor_.begin_steps();
    while (progress_.step < total && !supervisor_.stop_requested()) {
      take_step();
      const bool is_best = (progress_.step % eval_every == 0 || progress_.step == total) && evaluate();
      saver_.poll();
      if (checkpoint_due(job_.spec.checkpoint, progress_.step, saver_.seconds_since_start(), saver_.last_save_seconds(),
                         is_best)) {
        save();
      }
    }
    save();
    enter("saving");
    saver_.wait();
    if (progress_.step < total || progress_.owes_evaluation) return piped::Stopped{progress_.step};
    return write_result();
  }

 private:
  void enter(const std::string& phase) {
    if (std::exchange(phase_, phase) != phase) supervisor_.report(piped::Phase{phase});
  }

  void require_finite(double value, std::string_view what, int64_t step) {
    if (std::isfinite(value)) return;
    saver_.wait();  // The last good checkpoint is what the user will want.
    throw Error(FailureClass::diverged, fmt::format("the {} is not finite at step {}", what, step),
                step <= 1 ? "check the model's weights for damage"
                          : "resume from an earlier checkpoint with a lower train.learning_rate");
  }

  void take_step() {
    enter("training");
    const int64_t step = progress_.step + 1;
    const double rate = learning_rate_at(job_.spec.train, step, job_.order.total_steps());
    const Stopwatch watch;
    const StepResult result = learner_.step(step, rate);
    const double seconds = watch.seconds();
    require_finite(result.loss, "loss", step);
    require_finite(result.grad_norm, "gradient", step);
    progress_.step = step;
    supervisor_.report(
        piped::Stepped{{.step = step,
                        .loss = result.loss,
                        .grad_norm = result.grad_norm,
                        .learning_rate = rate,
                        .tokens = result.tokens,
                        .tokens_per_second = static_cast<double>(result.tokens) / std::max(seconds, 1e-9),
                        .memory_bytes = backend_.peak_bytes()}});
  }

  // Returns whether the loss is this attempt's lowest. A stop does not wait for it, since its grace may be short.
  bool evaluate() {
    if (!job_.data.eval) return progress_.owes_evaluation = false;
    enter("evaluating");
    const std::optional<double> loss =
        learner_.evaluate(*job_.data.eval, [this] { return supervisor_.stop_requested(); });
    progress_.owes_evaluation = !loss;
    if (!loss) return false;
    require_finite(*loss, "evaluation loss", progress_.step);
    spdlog::info("Step {}: evaluation loss {:.4f}", progress_.step, *loss);
    supervisor_.report(piped::Evaluated{{progress_.step, *loss}});
    if (job_.spec.checkpoint.select == "best" && (!progress_.best || *loss < progress_.best->eval_loss)) {
      progress_.best = {progress_.step, *loss, learner_.save().weights};
    }
    return *loss < std::exchange(lowest_eval_loss_, std::min(*loss, lowest_eval_loss_));
  }

  void save() {
    if (std::exchange(saved_step_, progress_.step) == progress_.step) return;
    enter("saving");
    saver_.wait();  // Before the copy, so that there are never two.
    Checkpoint copy = progress_;
    copy.adapter = learner_.save();
    saver_.start([this, checkpoint = std::move(copy)] {
      const fs::path folder = folder_ / fmt::format("step-{}", checkpoint.step);
      write_checkpoint(folder, checkpoint, job_.lora, job_.base);
      supervisor_.report(piped::Saved{checkpoint.step, folder.string()});
    });
  }

  piped::Finished write_result() {
    const fs::path folder = folder_ / "adapter";
    const BestWeights result =
        progress_.best ? *progress_.best : BestWeights{progress_.step, 0, learner_.save().weights};
    saver_.start([&] {
      make_folders(folder);
      write_peft_adapter(folder, job_.lora, result.weights, job_.base);
    });
    saver_.wait();
    spdlog::info("Finished with the weights of step {}", result.step);
    return {folder.string(), result.step};
  }

  const Job& job_;
  Learner& learner_;
  const Backend& backend_;
  Supervisor& supervisor_;
  fs::path folder_;
  Checkpoint progress_;  // All but the adapter's state, which is on the device.
  int64_t saved_step_;
  double lowest_eval_loss_ = std::numeric_limits<double>::infinity();
  std::string phase_;
  Saver saver_;  // Last, so that its thread ends before what it reads.
};

Checkpoint starting_point(const piped::Train& request, const Job& job, const Json& fingerprints) {
  if (!request.resume_from) return {.fingerprints = fingerprints, .adapter = {.weights = job.first_weights()}};
  Checkpoint checkpoint = read_checkpoint(*request.resume_from, fingerprints, job.lora);
  if (checkpoint.step > job.order.total_steps()) {
    throw Error(FailureClass::bad_config,
                fmt::format("the run is at step {} already, but the job now ends at step {}", checkpoint.step,
                            job.order.total_steps()),
                "raise train.steps or train.epochs, or start a new run");
  }
  checkpoint.fingerprints = fingerprints;
  return checkpoint;
}

void log_start(const Job& job, const Device& device, const Plan& plan, int64_t step) {
  for (const std::string& warning : job.data.warnings) spdlog::warn("{}", warning);
  const DataCounts& counts = job.data.train->counts();
  spdlog::info("Training {} parameters of {} on {} ({} tokens) for {}", total_size(job.lora.parameters()), job.base.id,
               counted(counts.rows, "row"), counts.tokens, counted(job.order.total_steps(), "step"));
  spdlog::info("On {} in {}, up to {} tokens a pass{}, in about {}; {}", device.name, plan.sizing.precision,
               plan.sizing.micro_batch_tokens, plan.sizing.recompute ? " with recomputation" : "",
               format_bytes(predicted_memory(job, plan.sizing, device)), dump_json(plan.backend));
  if (step > 0) spdlog::info("Resuming after step {}", step);
}

}  // namespace

piped::Up train(const piped::Train& request, const Platform& platform, Supervisor& supervisor) {
  supervisor.report(piped::Phase{"tokenizing"});
  const Job job(request.job);
  supervisor.report(piped::Phase{"loading"});
  const WeightFiles files(job.base.folder, job.model);
  Checkpoint start = starting_point(request, job, job.fingerprints(files));
  const auto earlier = start.plan.get<std::optional<Plan>>();

  Device device = request.job.device;
  const bool same_kind = earlier && earlier->accelerator == device.accelerator;
  if (same_kind) device.threads = std::clamp(earlier->threads, 1, device.threads);
  const std::unique_ptr<Backend> backend = platform.open(device);
  device.memory_bytes = backend->available_bytes();  // The worker may have measured it days ago.
  Plan plan{.version = HONE_VERSION,
            .accelerator = device.accelerator,
            .threads = device.threads,
            .sizing = choose_sizing(job, device, same_kind ? std::optional(earlier->sizing) : std::nullopt),
            .settings = settings(job.spec, OnResume::inexact)};
  supervisor.report(piped::Planned{footprint_of(job, plan.sizing, device)});
  if (const std::optional<Error> shortage = memory_shortage(job, plan.sizing, device)) throw Error(*shortage);

  Learner learner(*backend, job, plan.sizing, files);
  learner.restore(std::exchange(start.adapter, {}));
  plan.backend = backend->identity();
  const std::optional<std::string> changes = earlier ? compare_plans(*earlier, plan) : std::nullopt;
  if (earlier) plan.inexact_because = changes ? changes : earlier->inexact_because;
  start.plan = plan;

  log_start(job, device, plan, start.step);
  if (changes) spdlog::warn("The resume is not exact, and follows the new settings' schedule from here: {}", *changes);
  supervisor.report(piped::Started{start.step, job.order.total_steps(), start.plan, plan.inexact_because});
  return TrainingLoop(job, learner, *backend, supervisor, request.attempt_folder, std::move(start)).run();
}

}  // namespace hone::trainer
