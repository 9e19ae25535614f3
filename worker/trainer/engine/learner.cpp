#include "worker/trainer/engine/learner.hpp"

#include <algorithm>
#include <cmath>

namespace hone::trainer {
namespace {

// A pass holds at least the longest row, and never needs more than a step's rows.
PassLimits pass_limits(const Job& job, const Sizing& sizing) {
  const int64_t longest = job.longest_row();
  return {.dtype = sizing.precision == "bf16" ? DType::bf16 : DType::f32,
          .tokens = std::clamp(sizing.micro_batch_tokens, longest, longest * job.spec.train.batch_size),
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

Learner::Parts::Parts(Arena arena, const Job& job, const Sizing& sizing)
    : limits(pass_limits(job, sizing)),
      parameters(arena, total_size(job.lora.parameters()), limits.dtype),
      optimizer(arena, parameters, job.spec.train),
      transformer(arena, job.model, job.lora.bind(parameters), limits),
      loss(arena, job.model, limits, sizing.micro_batch_tokens),
      totals(arena.vector(DType::f32, 2)),
      bytes(arena.bytes()) {}

uint64_t Learner::bytes_needed(const Job& job, const Sizing& sizing) { return Parts(Arena(), job, sizing).bytes; }

int64_t Learner::pass_tokens(const Job& job, const Sizing& sizing) { return pass_limits(job, sizing).tokens; }

Learner::Learner(Backend& backend, const Job& job, const Sizing& sizing, const WeightFiles& files)
    : backend_(backend),
      job_(job),
      micro_batch_tokens_(sizing.micro_batch_tokens),
      parts_(Arena(backend.allocate(bytes_needed(job, sizing))), job, sizing) {
  backend.prepare(workload_of(job, parts_.limits));
  parts_.transformer.load(backend, files);
}

void Learner::run_pass(const MicroBatch& batch, float gradient_scale) {
  Transformer& transformer = parts_.transformer;
  const bool training = gradient_scale > 0;
  const Tensor hidden = transformer.forward(backend_, batch.tokens);
  parts_.loss.run(backend_, batch,
                  {.head = transformer.weights().head(),
                   .hidden = hidden,
                   .loss_sum = parts_.totals.col_range(0, 1),
                   .d_hidden = training ? transformer.hidden_gradient() : Tensor(),
                   .gradient_scale = gradient_scale});
  if (training) transformer.backward(backend_);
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
  const std::vector<MicroBatch> batches = pack_rows(rows, micro_batch_tokens_, dropout_key);
  if (batches.empty()) return {};

  const auto divisor = static_cast<double>(NextTokenLoss::divisor(batches));
  int64_t tokens = 0;
  for (const MicroBatch& batch : batches) {
    run_pass(batch, static_cast<float>(1 / divisor));
    tokens += std::ssize(batch.tokens.ids);
  }
  parts_.optimizer.step(backend_, learning_rate, parts_.totals.col_range(1, 1));
  const auto [loss_sum, squared_norm] = take_totals();
  return {.loss = loss_sum / divisor, .grad_norm = std::sqrt(squared_norm), .tokens = tokens};
}

std::optional<double> Learner::evaluate(const Dataset& data, const std::function<bool()>& give_up) {
  double loss_sum = 0;
  int64_t divisor = 0;
  std::vector<Row> rows;
  for (int64_t index = 0; index < data.counts().rows; ++index) {
    rows.push_back(data.row(index));
    if (std::ssize(rows) < job_.spec.train.batch_size && index + 1 < data.counts().rows) continue;
    if (give_up()) return std::nullopt;
    const std::vector<MicroBatch> batches = pack_rows(rows, micro_batch_tokens_, std::nullopt);
    for (const MicroBatch& batch : batches) run_pass(batch, 0);
    loss_sum += take_totals()[0];  // Batch by batch, since one float would lose the digits of a large set.
    divisor += NextTokenLoss::divisor(batches);
    rows.clear();
  }
  return loss_sum / static_cast<double>(divisor);
}

}  // namespace hone::trainer
