#include "worker/trainer/engine/batches.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "common/hash.hpp"

namespace hone::trainer {
namespace {

constexpr uint64_t shuffle_stream = 0x5f;
constexpr uint64_t dropout_stream = 0xd0;

// The image of `index` under a random permutation of [0, size), with no table: a Feistel network permutes the next
// power of four, and is applied again until the result is in range.
int64_t permuted(int64_t index, int64_t size, uint64_t key) {
  const auto half_bits = (std::bit_width(static_cast<uint64_t>(size)) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  auto value = static_cast<uint64_t>(index);
  do {
    for (int round = 0; round < 8; ++round) {
      const uint64_t low = value & mask;
      value = (low << half_bits) | (((value >> half_bits) ^ mix(mix(key, round), low)) & mask);
    }
  } while (value >= static_cast<uint64_t>(size));
  return static_cast<int64_t>(value);
}

bool has_targets(const Row& row) {
  return !row.ids.empty() && std::ranges::any_of(row.supervised.subspan(1), std::identity());
}

void append_row(MicroBatch& batch, const Row& row, std::optional<uint64_t> row_key) {
  PackedTokens& tokens = batch.tokens;
  tokens.lengths.push_back(static_cast<int32_t>(row.ids.size()));
  for (size_t at = 0; at < row.ids.size(); ++at) {
    if (at > 0 && row.supervised[at] != 0) {
      batch.predictors.push_back(static_cast<int32_t>(tokens.ids.size() - 1));
      batch.targets.push_back(row.ids[at]);
    }
    tokens.ids.push_back(row.ids[at]);
    tokens.positions.push_back(static_cast<int32_t>(at));
    if (row_key) tokens.dropout_keys.push_back(static_cast<int32_t>(mix(*row_key, at)));
  }
}

}  // namespace

RowOrder::RowOrder(int64_t rows, const JobSpec& spec)
    : rows_(rows), batch_size_(spec.train.batch_size), steps_per_epoch_((rows + batch_size_ - 1) / batch_size_) {
  // The small allowance keeps 1.1 epochs of 10 steps from rounding up to 12.
  const double steps = std::ceil(spec.train.epochs * static_cast<double>(steps_per_epoch_) - 1e-6);
  total_steps_ = spec.train.steps.value_or(static_cast<int64_t>(steps));
  if (spec.data.shuffle) shuffle_seed_ = mix(spec.seed, shuffle_stream);
}

std::vector<int64_t> RowOrder::rows_of_step(int64_t step) const {
  const int64_t epoch = (step - 1) / steps_per_epoch_;
  const int64_t first = (step - 1) % steps_per_epoch_ * batch_size_;
  std::vector<int64_t> rows;
  for (int64_t place = first; place < std::min(first + batch_size_, rows_); ++place) {
    rows.push_back(shuffle_seed_ ? permuted(place, rows_, mix(*shuffle_seed_, epoch)) : place);
  }
  return rows;
}

std::vector<MicroBatch> pack_rows(std::span<const Row> rows, int64_t tokens_max, std::optional<uint64_t> dropout_key) {
  std::vector<MicroBatch> batches;
  for (size_t i = 0; i < rows.size(); ++i) {
    const Row& row = rows[i];
    if (!has_targets(row)) continue;
    if (batches.empty() || std::ssize(batches.back().tokens.ids) + std::ssize(row.ids) > tokens_max) {
      batches.emplace_back();
    }
    append_row(batches.back(), row, dropout_key ? std::optional(mix(*dropout_key, i)) : std::nullopt);
  }
  return batches;
}

void pad_tokens(PackedTokens& tokens, int64_t unit) {
  const int64_t total = round_up(std::ssize(tokens.ids), unit);
  if (total == std::ssize(tokens.ids)) return;
  tokens.lengths.push_back(static_cast<int32_t>(total - std::ssize(tokens.ids)));
  tokens.ids.resize(total);
  tokens.positions.resize(total);
  if (!tokens.dropout_keys.empty()) tokens.dropout_keys.resize(total);
}

std::vector<std::vector<Row>> deal_rows(std::span<const Row> rows, int ranks) {
  std::vector<size_t> order(rows.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t at) { return std::pair(-std::ssize(rows[at].ids), at); });
  std::vector<std::vector<Row>> hands(ranks, std::vector<Row>(rows.size()));
  std::vector<size_t> tokens(ranks);
  for (const size_t at : order) {
    if (!has_targets(rows[at])) continue;
    const auto rank = std::ranges::min_element(tokens) - tokens.begin();
    hands[rank][at] = rows[at];
    tokens[rank] += rows[at].ids.size();
  }
  return hands;
}

uint64_t dropout_key_of_step(uint64_t seed, int64_t step) { return mix(mix(seed, dropout_stream), step); }

}  // namespace hone::trainer
