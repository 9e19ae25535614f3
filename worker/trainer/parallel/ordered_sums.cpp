#include "worker/trainer/parallel/ordered_sums.hpp"

#include <algorithm>
#include <vector>

namespace hone::trainer {
namespace {

// Shards start on multiples of 16 bytes, which libraries copy fastest.
constexpr int64_t shard_unit = 4;
// A sum this short is bound by latency, so every rank adds up all of it and one exchange is enough.
constexpr int64_t unsharded_size_max = 1024;

}  // namespace

std::string collectives_identity(const std::string& library, int ranks) {
  return orders_sums(ranks) ? library + ", sums in rank order" : library;
}

OrderedSums::OrderedSums(PointToPoint& links, Backend& backend, int rank, int ranks)
    : links_(links), rank_(rank), ranks_(ranks) {
  const int64_t size = sum_scratch_bytes(ranks) / size_of(DType::f32);
  scratch_ = {backend.allocate(sum_scratch_bytes(ranks)), DType::f32, 1, size, size};
}

int64_t OrderedSums::shard_size_max() const { return scratch_.size() / ranks_ / shard_unit * shard_unit; }

void OrderedSums::reduce(std::span<const Tensor> parts, const Tensor& total) const {
  const Tensor rows = scratch_.shaped(ranks_, round_up(total.cols, shard_unit)).col_range(0, total.cols);
  std::vector<Tensor> receives(ranks_);
  for (int rank = 0; rank < ranks_; ++rank) receives[rank] = rows.row_range(rank, 1);
  links_.all_to_all(parts, receives);
  if (!total.empty()) links_.add_rows(rows, total);
}

void OrderedSums::run(const AllReduce& op) const {
  const Tensor values = op.values.shaped(1, op.values.size());
  if (values.cols <= std::min(unsharded_size_max, shard_size_max())) return reduce(std::vector(ranks_, values), values);
  const int64_t piece_size_max = ranks_ * shard_size_max();
  for (int64_t first = 0; first < values.cols; first += piece_size_max) {
    const Tensor piece = values.col_range(first, std::min(piece_size_max, values.cols - first));
    const int64_t shard_size = round_up(divide_up(piece.cols, ranks_), shard_unit);
    std::vector<Tensor> shards(ranks_);
    for (int rank = 0; rank < ranks_; ++rank) {
      const int64_t start = std::min(rank * shard_size, piece.cols);
      shards[rank] = piece.col_range(start, std::min(shard_size, piece.cols - start));
    }
    reduce(shards, shards[rank_]);

    std::vector sends(ranks_, shards[rank_]);
    sends[rank_] = shards[rank_] = {};  // This rank's own sum is in place already.
    links_.all_to_all(sends, shards);
  }
}

void OrderedSums::run(const ReduceScatter& op) const {
  const int64_t size = op.share.size();
  const Tensor shares = op.whole.shaped(ranks_, size);
  for (int64_t first = 0; first < size; first += shard_size_max()) {
    const int64_t count = std::min(shard_size_max(), size - first);
    std::vector<Tensor> parts(ranks_);
    for (int rank = 0; rank < ranks_; ++rank) parts[rank] = shares.row_range(rank, 1).col_range(first, count);
    reduce(parts, op.share.shaped(1, size).col_range(first, count));
  }
}

}  // namespace hone::trainer
