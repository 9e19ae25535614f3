#pragma once

#include "worker/trainer/engine/methods.hpp"
#include "worker/trainer/engine/next_token_loss.hpp"
#include "worker/trainer/optim/optimizer.hpp"

namespace hone::trainer {

// The values of a spec's `auto` keys that decide the memory layout.
struct Sizing {
  std::string precision;
  int64_t micro_batch_tokens = 0;
  int64_t recomputed_layers = 0;
  int ranks = 1;
  std::string sharding = "none";
  int64_t attention_tokens = Workload().attention_tokens;
  Methods methods;
};

struct StepResult {
  double loss = 0;
  double grad_norm = 0;
  int64_t tokens = 0;
  double flops = 0;  // See needed_flops.
};

// A job on a device: the model, its adapter, the loss and the optimizer, in memory that is laid out once.
// With several ranks, each has a Learner and all must make the same calls; results are those of the whole team.
class Learner {
 public:
  // Allocates, tunes what `known` lacks, and loads the frozen weights. Call restore before anything else.
  Learner(Backend& backend, const Job& job, const Sizing& sizing, const WeightFiles& files, int rank = 0,
          Collectives* collectives = nullptr, const Tuning& known = {});

  // What the constructor allocates, found by running its layout with no memory behind it.
  static uint64_t bytes_needed(const Job& job, const Sizing& sizing);
  // The most tokens in one of its passes.
  static int64_t pass_tokens(const Job& job, const Sizing& sizing);

  const Tuning& tuning() const { return tuning_; }

  void restore(const AdapterState& state);
  AdapterState save() const;

  // Whether each wish is any rank's. It returns only once all have come this far.
  std::array<bool, 2> agree(bool first, bool second = false);
  const Team& team() const { return parts_.team; }

  // Waits for the device once, at its end. A step with no targets changes nothing. One that overflows in fp16 changes
  // nothing either, and is taken again with a lower loss scale.
  StepResult step(int64_t number, double learning_rate);
  // The mean loss of a supervised token, without dropout; empty if `give_up`, asked between batches, says so on any
  // rank.
  std::optional<double> evaluate(const Dataset& data, const std::function<bool()>& give_up);

 private:
  // The second is for what the layers, attention and the loss need by turns, and so is only as large as the largest.
  struct Memory {
    Tensor kept;
    Tensor scratch;
  };

  struct Parts {
    Parts(const Memory& memory, const Job& job, const Sizing& sizing, int rank = 0, Collectives* collectives = nullptr);
    Parts(const Parts&) = delete;
    Parts& operator=(const Parts&) = delete;
    ~Parts() = default;

    Arena arena;
    Arena layer_scratch;
    Arena loss_scratch;
    Team team;
    PassLimits limits;
    Workload workload;
    ParameterBuffers parameters;
    Optimizer optimizer;
    Transformer transformer;
    NextTokenLoss loss;
    Tensor totals;  // [1, 2] f32: the summed loss, and the gradients' squared norm
    int64_t scratch_bytes;
  };

  struct Share {
    std::vector<MicroBatch> batches;  // This rank's.
    int64_t divisor = 0;              // These three are of all ranks.
    int64_t tokens = 0;
    double flops = 0;
  };

  static Memory allocate(Backend& backend, const Job& job, const Sizing& sizing);
  void tune(const Tuning& known);
  Share share_of_step(int64_t number) const;
  Share share_of(std::span<const Row> rows, std::optional<uint64_t> dropout_key) const;
  // With a gradient scale of 0 it only measures the loss.
  void run_pass(Backend& backend, const MicroBatch& batch, float gradient_scale);
  std::array<float, 2> take_totals();

  Backend& backend_;
  const Job& job_;
  Sizing sizing_;
  Memory memory_;
  Parts parts_;
  Tuning tuning_;
  std::optional<LossScale> loss_scale_;
};

}  // namespace hone::trainer
