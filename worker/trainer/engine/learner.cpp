#include "worker/trainer/engine/learner.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>

#include "worker/trainer/backend/quantization.hpp"
#include "worker/trainer/backend/relay.hpp"
#include "worker/trainer/backend/row_groups.hpp"
#include "worker/trainer/engine/arithmetic.hpp"

namespace hone::trainer {
namespace {

// A pass holds at least the longest row, and never needs more than its rank's part of a step's rows.
PassLimits pass_limits(const Job& job, const Sizing& sizing) {
  const int64_t longest = job.longest_row();
  const int64_t rows = (job.spec.train.batch_size + sizing.ranks - 1) / sizing.ranks;
  const Methods& methods = sizing.methods;
  constexpr int64_t line = 64;  // Elements; rows that start on a cache line are the fastest to read.
  return {.dtype = activation_type(sizing.precision),
          .tokens = round_up(std::clamp(sizing.micro_batch_tokens, longest, longest * rows),
                             methods.padding ? padding_unit : 1),
          .row_length = longest,
          .recomputed_layers = sizing.recomputed_layers,
          .spare_columns = methods.widening ? round_up(job.lora.widest_stack(), line) : 0,
          .codes = job.spec.quantize == "none" ? std::nullopt : std::optional(code_type(job.spec.quantize)),
          .fp8_products = methods.fp8_products,
          .replays = methods.graphs};
}

Workload workload_of(const Job& job, const Sizing& sizing, const PassLimits& limits) {
  const bool pads = sizing.methods.padding;
  Workload workload{.dtype = limits.dtype,
                    .tokens_max = limits.tokens,
                    .rows_max = std::min(job.spec.train.batch_size + (pads ? 1 : 0), limits.tokens),
                    .row_length_max = std::max(limits.row_length, pads ? padding_unit : 0),
                    .attention_tokens = sizing.attention_tokens};
  for (const AttentionShape& shape : job.model.attention) {
    const auto same = [&](const AttentionShape& seen) {
      return seen.window == shape.window && seen.scale == shape.scale;
    };
    if (std::ranges::none_of(workload.attention, same)) workload.attention.push_back(shape);
  }
  return workload;
}

// Runs nothing, and notes the products that it is asked for.
class Rehearsal final : public Relay {
 public:
  using Relay::Relay;

  void run(const Operation& operation) override {
    if (const auto* product = std::get_if<Matmul>(&operation)) products.push_back(*product);
  }
  void repeat(int64_t /*key*/, const std::function<void()>& body) override { body(); }

  std::vector<Matmul> products;
};

}  // namespace

Learner::Parts::Parts(const Memory& memory, const Job& job, const Sizing& sizing, int rank, Collectives* collectives)
    : arena(memory.kept.data),
      layer_scratch(memory.scratch.data),
      loss_scratch(memory.scratch.data),
      team{rank, sizing.ranks, sizing.sharding, collectives},
      limits(pass_limits(job, sizing)),
      workload(workload_of(job, sizing, limits)),
      parameters(arena, job.lora.parameters(), limits.dtype, team),
      optimizer(arena, parameters, job.spec.train, team),
      transformer(arena, layer_scratch, job.model, job.lora.bind(parameters), limits, team),
      loss(loss_scratch, job.model, limits, sizing.micro_batch_tokens),
      totals(arena.vector(DType::f32, 2)),
      scratch_bytes(std::max(static_cast<int64_t>(std::max(layer_scratch.bytes(), loss_scratch.bytes())),
                             sizing.methods.cudnn ? expected_workspace_bytes(workload) : 0)) {
  workload.idle_memory = memory.scratch;
}

uint64_t Learner::bytes_needed(const Job& job, const Sizing& sizing) {
  const Parts measured({}, job, sizing);
  return measured.arena.bytes() + measured.scratch_bytes;
}

int64_t Learner::pass_tokens(const Job& job, const Sizing& sizing) { return pass_limits(job, sizing).tokens; }

Learner::Memory Learner::allocate(Backend& backend, const Job& job, const Sizing& sizing) {
  const Parts measured({}, job, sizing);
  Arena block(backend.allocate(bytes_needed(job, sizing)));
  return {block.vector(DType::i8, static_cast<int64_t>(measured.arena.bytes())),
          block.vector(DType::i8, measured.scratch_bytes)};
}

Learner::Learner(Backend& backend, const Job& job, const Sizing& sizing, const WeightFiles& files, int rank,
                 Collectives* collectives, const Tuning& known)
    : backend_(backend),
      job_(job),
      sizing_(sizing),
      memory_(allocate(backend, job, sizing)),
      parts_(memory_, job, sizing, rank, collectives) {
  backend.prepare(parts_.workload);
  if (sizing.methods.tuning) tune(known);
  parts_.transformer.load(backend, files);
}

// A choice holds for one exact shape, so only the passes that the first steps have most often are worth the time.
void Learner::tune(const Tuning& known) {
  constexpr int64_t steps_sampled = 8;
  std::map<size_t, std::vector<MicroBatch>> by_tokens;
  for (int64_t step = 1; step <= std::min(steps_sampled, job_.order.total_steps()); ++step) {
    for (MicroBatch& batch : share_of_step(step).batches)
      by_tokens[batch.tokens.ids.size()].push_back(std::move(batch));
  }
  const auto usual = std::ranges::max_element(by_tokens, {}, [](const auto& entry) { return entry.second.size(); });
  if (usual == by_tokens.end() || usual->second.size() < 2) return;
  Rehearsal rehearsal(backend_);
  run_pass(rehearsal, usual->second.front(), 1);
  tuning_ = backend_.tune(rehearsal.products, known);
  backend_.zero(memory_.kept);
}

void Learner::restore(const AdapterState& state) {
  parts_.optimizer.restore(backend_, state);
  if (parts_.limits.dtype == DType::f16) loss_scale_ = state.loss_scale.value_or(LossScale());
}

AdapterState Learner::save() const {
  AdapterState state = parts_.optimizer.save(backend_);
  state.loss_scale = loss_scale_;
  return state;
}

Learner::Share Learner::share_of(std::span<const Row> rows, std::optional<uint64_t> dropout_key) const {
  Share share;
  size_t passes = 0;
  for (int rank = 0; const std::vector<Row>& hand : deal_rows(rows, team().ranks)) {
    std::vector<MicroBatch> batches =
        pack_rows(hand, sizing_.micro_batch_tokens, rank == team().rank ? dropout_key : std::nullopt);
    share.divisor += NextTokenLoss::divisor(batches);
    for (MicroBatch& batch : batches) {
      share.tokens += std::ssize(batch.tokens.ids);
      share.flops += needed_flops(job_, batch);
      if (sizing_.methods.padding) pad_tokens(batch.tokens, padding_unit);
    }
    passes = std::max(passes, batches.size());
    if (rank++ == team().rank) share.batches = std::move(batches);
  }
  // With split state each pass has collectives, so a rank with fewer makes empty ones.
  if (team().splits_state()) share.batches.resize(passes);
  return share;
}

Learner::Share Learner::share_of_step(int64_t number) const {
  std::vector<Row> rows;
  for (const int64_t index : job_.order.rows_of_step(number)) rows.push_back(job_.data.train->row(index));
  const bool drops = job_.spec.adapter.dropout > 0;
  return share_of(rows, drops ? std::optional(dropout_key_of_step(job_.spec.seed, number)) : std::nullopt);
}

void Learner::run_pass(Backend& backend, const MicroBatch& batch, float gradient_scale) {
  Transformer& transformer = parts_.transformer;
  const bool training = gradient_scale > 0;
  const Tensor hidden = transformer.forward(backend, batch.tokens, training);
  if (!hidden.empty()) {
    parts_.loss.run(backend, batch,
                    {.head = transformer.weights().head(),
                     .hidden = hidden,
                     .loss_sum = parts_.totals.col_range(0, 1),
                     .d_hidden = training ? transformer.hidden_gradient(backend) : Tensor(),
                     .gradient_scale = gradient_scale});
  }
  if (!training) return;
  transformer.backward(backend, [&](int64_t layer, const std::function<void()>& add) {
    parts_.parameters.collect(backend, layer, add);
  });
}

std::array<bool, 2> Learner::agree(bool first, bool second) {
  if (team().ranks == 1) return {first, second};
  const std::array wishes{first ? 1.0F : 0.0F, second ? 1.0F : 0.0F};
  backend_.upload(wishes.data(), parts_.totals);
  team().run(AllReduce{parts_.totals});
  const std::array<float, 2> sums = take_totals();
  return {sums[0] > 0, sums[1] > 0};
}

std::array<float, 2> Learner::take_totals() {
  std::array<float, 2> totals{};
  backend_.download(parts_.totals, totals.data());
  backend_.zero(parts_.totals);
  return totals;
}

StepResult Learner::step(int64_t number, double learning_rate) {
  const Share share = share_of_step(number);
  if (share.divisor == 0) return {};
  const auto divisor = static_cast<double>(share.divisor);
  while (true) {
    const double scale = loss_scale_ ? loss_scale_->value : 1;
    for (const MicroBatch& batch : share.batches) run_pass(backend_, batch, static_cast<float>(scale / divisor));
    parts_.optimizer.step(backend_, learning_rate, scale, parts_.totals);
    const auto [loss_sum, squared_norm] = take_totals();
    const bool overflowed = !std::isfinite(squared_norm);
    if (loss_scale_ && !overflowed) loss_scale_->note_clean_step();
    if (!loss_scale_ || !overflowed || !std::isfinite(loss_sum) || !loss_scale_->back_off())
      return {loss_sum / divisor, std::sqrt(squared_norm) / scale, share.tokens, share.flops};
    parts_.optimizer.forget_step();
    parts_.transformer.clear_gradients(backend_);
    if (team().leads())
      spdlog::info("Step {} overflowed in fp16, and is taken again with a loss scale of {}", number,
                   loss_scale_->value);
  }
}

std::optional<double> Learner::evaluate(const Dataset& data, const std::function<bool()>& give_up) {
  double loss_sum = 0;
  int64_t divisor = 0;
  std::vector<Row> rows;
  for (int64_t index = 0; index < data.counts().rows; ++index) {
    rows.push_back(data.row(index));
    if (std::ssize(rows) < job_.spec.train.batch_size && index + 1 < data.counts().rows) continue;
    if (agree(give_up())[0]) return std::nullopt;
    const Share share = share_of(rows, std::nullopt);
    for (const MicroBatch& batch : share.batches) run_pass(backend_, batch, 0);
    team().run(AllReduce{parts_.totals});
    loss_sum += take_totals()[0];  // Batch by batch, since one float would lose the digits of a large set.
    divisor += share.divisor;
    rows.clear();
  }
  return loss_sum / static_cast<double>(divisor);
}

}  // namespace hone::trainer
