#pragma once

#include <span>
#include <vector>

#include "proto/spec/spec.hpp"
#include "worker/trainer/data/dataset.hpp"
#include "worker/trainer/model/transformer.hpp"

namespace hone::trainer {

// Which rows each step takes. Every epoch covers every row once, so its last step may be short.
class RowOrder {
 public:
  RowOrder(int64_t rows, const JobSpec& spec);

  int64_t total_steps() const { return total_steps_; }
  // Depends on the seed and the step, counted from 1, and on nothing else.
  std::vector<int64_t> rows_of_step(int64_t step) const;

 private:
  int64_t rows_;
  int64_t batch_size_;
  int64_t steps_per_epoch_;
  int64_t total_steps_;
  std::optional<uint64_t> shuffle_seed_;
};

struct MicroBatch {
  PackedTokens tokens;
  std::vector<int32_t> predictors;  // The places of the tokens whose successors are supervised.
  std::vector<int32_t> targets;     // Those successors.
};

// Adds a row that nothing learns from, if that is needed for a multiple of `unit` tokens.
void pad_tokens(PackedTokens& tokens, int64_t unit);

// Packs rows, in order, into micro-batches of at most `tokens_max` tokens; a longer row goes alone. Rows with nothing
// to learn are left out. With a dropout key, each token gets one that the packing does not affect.
std::vector<MicroBatch> pack_rows(std::span<const Row> rows, int64_t tokens_max, std::optional<uint64_t> dropout_key);

// The same rows once for each rank, with those of the other ranks emptied, so that each keeps its place and its
// dropout. The longest go first, each to the rank that has the fewest tokens; so none has more than its share of the
// longest rows.
std::vector<std::vector<Row>> deal_rows(std::span<const Row> rows, int ranks);

uint64_t dropout_key_of_step(uint64_t seed, int64_t step);

}  // namespace hone::trainer
