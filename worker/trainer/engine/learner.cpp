#include "worker/trainer/engine/learner.hpp"

#include <algorithm>
#include <cmath>

namespace hone::trainer {
namespace {

// A pass holds at least the longest row, and never needs more than its rank's part of a step's rows.
PassLimits pass_limits(const Job& job, const Sizing& sizing) {
  const int64_t longest = job.longest_row();
  const int64_t rows = (job.spec.train.batch_size + sizing.ranks - 1) / sizing.ranks;
  return {.dtype = sizing.precision == "bf16" ? DType::bf16 : DType::f32,
          .tokens = std::clamp(sizing.micro_batch_tokens, longest, longest * rows),
          .row_length = longest,
          .recompute = sizing.recompute};
}

Workload workload_of(const Job& job, const PassLimits& limits) {
  Workload workload{.dtype = limits.dtype,
                    .tokens_max = limits.tokens,
                    .rows_max = std::min(job.spec.train.batch_size, limits.tokens),
                    .row_length_max = limits.row_length};
  for (const AttentionShape& shape : job.model.attention) {
    const auto same = [&](const AttentionShape& seen) {
      return seen.window == shape.window && seen.scale == shape.scale;
    };
    if (std::ranges::none_of(workload.attention, same)) workload.attention.push_back(shape);
  }
  return workload;
}

}  // namespace

Learner::Parts::Parts(Arena arena, const Job& job, const Sizing& sizing, int rank, Collectives* collectives)
    : team{rank, sizing.ranks, sizing.sharding, collectives},
      limits(pass_limits(job, sizing)),
      parameters(arena, job.lora.parameters(), limits.dtype, team),
      optimizer(arena, parameters, job.spec.train, team),
      transformer(arena, job.model, job.lora.bind(parameters), limits, team),
      loss(arena, job.model, limits, sizing.micro_batch_tokens),
      totals(arena.vector(DType::f32, 2)),
      bytes(arena.bytes()) {}

uint64_t Learner::bytes_needed(const Job& job, const Sizing& sizing) { return Parts(Arena(), job, sizing).bytes; }

int64_t Learner::pass_tokens(const Job& job, const Sizing& sizing) { return pass_limits(job, sizing).tokens; }

Learner::Learner(Backend& backend, const Job& job, const Sizing& sizing, const WeightFiles& files, int rank,
                 Collectives* collectives)
    : backend_(backend),
      job_(job),
      micro_batch_tokens_(sizing.micro_batch_tokens),
      parts_(Arena(backend.allocate(bytes_needed(job, sizing))), job, sizing, rank, collectives) {
  backend.prepare(workload_of(job, parts_.limits));
  parts_.transformer.load(backend, files);
}

Learner::Share Learner::share_of(std::span<const Row> rows, std::optional<uint64_t> dropout_key) const {
  Share share;
  size_t passes = 0;
  for (int rank = 0; const std::vector<Row>& hand : deal_rows(rows, team().ranks)) {
    std::vector<MicroBatch> batches =
        pack_rows(hand, micro_batch_tokens_, rank == team().rank ? dropout_key : std::nullopt);
    share.divisor += NextTokenLoss::divisor(batches);
    for (const MicroBatch& batch : batches) share.tokens += std::ssize(batch.tokens.ids);
    passes = std::max(passes, batches.size());
    if (rank++ == team().rank) share.batches = std::move(batches);
  }
  // With split state each pass has collectives, so a rank with fewer makes empty ones.
  if (team().splits_state()) share.batches.resize(passes);
  return share;
}

void Learner::run_pass(const MicroBatch& batch, float gradient_scale) {
  Transformer& transformer = parts_.transformer;
  const bool training = gradient_scale > 0;
  const Tensor hidden = transformer.forward(backend_, batch.tokens);
  if (!hidden.empty()) {
    parts_.loss.run(backend_, batch,
                    {.head = transformer.weights().head(),
                     .hidden = hidden,
                     .loss_sum = parts_.totals.col_range(0, 1),
                     .d_hidden = training ? transformer.hidden_gradient() : Tensor(),
                     .gradient_scale = gradient_scale});
  }
  if (!training) return;
  transformer.backward(backend_, [this](int64_t layer, const std::function<void()>& add) {
    parts_.parameters.collect(backend_, layer, add);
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
  std::vector<Row> rows;
  for (const int64_t index : job_.order.rows_of_step(number)) rows.push_back(job_.data.train->row(index));
  std::optional<uint64_t> dropout_key;
  if (job_.spec.adapter.dropout > 0) dropout_key = dropout_key_of_step(job_.spec.seed, number);
  const Share share = share_of(rows, dropout_key);
  if (share.divisor == 0) return {};

  const auto divisor = static_cast<double>(share.divisor);
  for (const MicroBatch& batch : share.batches) run_pass(batch, static_cast<float>(1 / divisor));
  parts_.optimizer.step(backend_, learning_rate, parts_.totals);
  const auto [loss_sum, squared_norm] = take_totals();
  return {.loss = loss_sum / divisor, .grad_norm = std::sqrt(squared_norm), .tokens = share.tokens};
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
    for (const MicroBatch& batch : share.batches) run_pass(batch, 0);
    team().run(AllReduce{parts_.totals});
    loss_sum += take_totals()[0];  // Batch by batch, since one float would lose the digits of a large set.
    divisor += share.divisor;
    rows.clear();
  }
  return loss_sum / static_cast<double>(divisor);
}

}  // namespace hone::trainer
