#include "worker/trainer/engine/training_loop.hpp"

#include <spdlog/spdlog.h>

#include <cmath>

#include "proto/spec/traced_steps.hpp"
#include "worker/trainer/checkpoint/saver.hpp"
#include "worker/trainer/optim/schedule.hpp"

namespace hone::trainer {
namespace {

// Every rank runs one, and they decide each stop and each save together. Only the lead writes.
class TrainingLoop {
 public:
  TrainingLoop(const Job& job, Learner& learner, Tracer& tracer, Supervisor& supervisor, fs::path folder,
               Checkpoint start)
      : job_(job),
        learner_(learner),
        tracer_(tracer),
        supervisor_(supervisor),
        folder_(std::move(folder)),
        progress_(std::move(start)),
        saved_step_(progress_.step) {
    if (job.spec.trace) traced_ = traced_steps(*job.spec.trace, progress_.step, job.order.total_steps()).value();
  }

  piped::Up run() {
    const int64_t total = job_.order.total_steps();
    const int64_t eval_every = job_.spec.train.eval_every_steps.value_or((total + 9) / 10);
    if (progress_.step == 0 || progress_.owes_evaluation) evaluate();
    bool stopping = learner_.agree(supervisor_.stop_requested())[0];
    while (progress_.step < total && !stopping) {
      take_step();
      if (progress_.step == traced_.last) hand_in_trace();
      const bool is_best = (progress_.step % eval_every == 0 || progress_.step == total) && evaluate();
      saver_.poll();
      const bool due = leads() && checkpoint_due(job_.spec.checkpoint, progress_.step, saver_.seconds_since_start(),
                                                 saver_.last_save_seconds(), is_best);
      const auto [stop, saving] = learner_.agree(supervisor_.stop_requested(), due);
      stopping = stop;
      if (saving) save();
    }
    return conclude(progress_.step == total && !progress_.owes_evaluation);
  }

 private:
  bool leads() const { return learner_.team().leads(); }

  void enter(const std::string& phase) {
    if (std::exchange(phase_, phase) != phase) supervisor_.report(piped::Phase{phase});
  }

  void require_finite(double value, std::string_view what, int64_t step) {
    if (std::isfinite(value)) return;
    saver_.wait();  // The last good checkpoint is what the user will want, so no rank may end the attempt before it.
    learner_.agree(false);
    const std::string fix = step <= 1 ? "check the model's weights for damage"
                                      : "resume from an earlier checkpoint with a lower train.learning_rate";
    const bool in_fp16 = progress_.plan.at("precision") == "fp16";
    throw Error(FailureClass::diverged, fmt::format("the {} is not finite at step {}", what, step),
                in_fp16 ? "set precision to bf16 or fp32, since some models exceed fp16's range; or " + fix : fix);
  }

  void take_step() {
    enter("training");
    const int64_t step = progress_.step + 1;
    const double rate = learning_rate_at(job_.spec.train, step, job_.order.total_steps());
    const Stopwatch watch;
    tracer_.begin_step(step, traced_.holds(step));
    const StepResult result = learner_.step(step, rate);
    const double seconds = watch.seconds();
    tracer_.end_step(result.tokens, result.flops);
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
                        .memory_bytes = tracer_.peak_bytes(),
                        .mfu = tracer_.share_of_peak(result.flops, seconds)}});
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
    if (leads()) spdlog::info("Step {}: evaluation loss {:.4f}", progress_.step, *loss);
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
    learner_.agree(false);  // The others wait for a slow disk here, where that is not taken for a hang.
    if (!leads()) return;
    saver_.start([this, checkpoint = std::move(copy)] {
      const fs::path folder = folder_ / fmt::format("step-{}", checkpoint.step);
      write_checkpoint(folder, checkpoint, job_.lora, job_.base);
      supervisor_.report(piped::Saved{checkpoint.step, folder.string()});
    });
  }

  // A trace is not worth a run, so a disk that refuses it is only logged.
  void hand_in_trace() {
    if (!tracer_.has_steps()) return;
    enter("saving");
    const std::string trace = tracer_.collect();
    if (!leads()) return;
    try {
      make_folders(folder_);
      write_file_atomically(folder_ / "trace.json", trace);
      supervisor_.report(piped::Traced{folder_ / "trace.json"});
    } catch (const Error& error) {
      spdlog::warn("The trace is lost: {}", error.cause());
    }
  }

  piped::Up conclude(bool finished) {
    save();
    hand_in_trace();
    enter("saving");
    const BestWeights result =
        progress_.best ? *progress_.best
                       : BestWeights{progress_.step, 0, finished ? learner_.save().weights : std::vector<float>()};
    if (Collectives* collectives = learner_.team().collectives) collectives->close();
    saver_.wait();
    if (!finished) return piped::Stopped{progress_.step};
    return leads() ? write_result(result) : piped::Finished{.selected_step = result.step};
  }

  piped::Finished write_result(const BestWeights& result) {
    const fs::path folder = folder_ / "adapter";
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
  Tracer& tracer_;
  Supervisor& supervisor_;
  fs::path folder_;
  Checkpoint progress_;  // All but the adapter's state, which is on the device.
  int64_t saved_step_;
  StepRange traced_;
  double lowest_eval_loss_ = std::numeric_limits<double>::infinity();
  std::string phase_;
  Saver saver_;  // Last, so that its thread ends before what it reads.
};

}  // namespace

piped::Up run_steps(const Job& job, Learner& learner, Tracer& tracer, Supervisor& supervisor, fs::path folder,
                    Checkpoint start) {
  return TrainingLoop(job, learner, tracer, supervisor, std::move(folder), std::move(start)).run();
}

}  // namespace hone::trainer
