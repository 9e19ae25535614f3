#include "worker/trainer/backend/cpu/attention.hpp"

#include <omp.h>

#include <algorithm>

#include "worker/trainer/backend/alibi.hpp"
#include "worker/trainer/backend/cpu/gemm.hpp"
#include "worker/trainer/backend/cpu/parallel.hpp"
#include "worker/trainer/backend/cpu/row_kernels.hpp"

namespace hone::trainer::cpu {
namespace {

constexpr int64_t block_queries = 48;

int64_t first_key_of(const AttentionShape& shape, int64_t query) {
  return shape.window == 0 || shape.bidirectional ? 0 : std::max<int64_t>(0, query + 1 - shape.window);
}

// One head's columns for the tokens of one row.
struct Head {
  AttentionShape shape;
  int64_t index = 0;
  int64_t first_token = 0;
  int64_t length = 0;
  float slope = alibi_slope(shape, index);

  Tensor columns(const Tensor& tensor, int64_t slot) const {
    return tensor.row_range(first_token, length).col_range(slot * shape.head_size, shape.head_size);
  }
  int64_t group() const { return index / (shape.heads / shape.kv_heads); }
  Tensor own(const Tensor& tensor) const { return columns(tensor, index); }
  Tensor keys(const Tensor& qkv) const { return columns(qkv, shape.heads + group()); }
  Tensor values(const Tensor& qkv) const { return columns(qkv, shape.heads + shape.kv_heads + group()); }
  float& log_sum(const Tensor& log_sums, int64_t query) const {
    return log_sums.row<float>(first_token + query)[index];
  }
  int64_t first_key(int64_t query) const { return first_key_of(shape, query); }
  int64_t end_of_keys(int64_t query) const { return shape.bidirectional ? length : query + 1; }
};

// Some queries of a head, and every key that any of them sees.
struct Block {
  Block(const Head& head, int64_t query)
      : first_query(query),
        queries(std::min(block_queries, head.length - query)),
        first_key(head.first_key(query)),
        keys(head.end_of_keys(query + queries - 1) - first_key) {}

  Tensor of_queries(const Tensor& tensor) const { return tensor.row_range(first_query, queries); }
  Tensor of_keys(const Tensor& tensor) const { return tensor.row_range(first_key, keys); }

  // Zeroes the keys that query i must not see in its row of `scores`, and returns the rest.
  std::span<float> visible(const Head& head, const Tensor& scores, int64_t i) const {
    auto* row = scores.row<float>(i);
    float* begin = row + (head.first_key(first_query + i) - first_key);
    float* end = row + (head.end_of_keys(first_query + i) - first_key);
    std::fill(row, begin, 0.0F);
    std::fill(end, row + keys, 0.0F);
    return {begin, end};
  }

  // The same, once ALiBi has had its say.
  std::span<float> visible_scores(const Head& head, const Tensor& scores, int64_t i) const {
    const std::span<float> seen = visible(head, scores, i);
    const int64_t own = first_query + i - head.first_key(first_query + i);
    if (head.slope > 0) row_kernels().subtract_distances(seen.data(), std::ssize(seen), head.slope, own);
    return seen;
  }

  int64_t first_query;
  int64_t queries;
  int64_t first_key;
  int64_t keys;
};

// Sums the gradients of the query heads that share a key or value head, always in the same order.
void sum_groups(const AttentionShape& shape, const Tensor& head_gradients, const Tensor& d_qkv) {
  const int64_t group_size = shape.heads / shape.kv_heads;
  const int64_t size = shape.head_size;
  parallel_rows(d_qkv.rows, head_gradients.cols, [&](int64_t token) {
    float* sums = d_qkv.row<float>(token) + shape.heads * size;
    std::fill_n(sums, 2 * shape.kv_heads * size, 0.0F);
    for (int64_t slot = 0; slot < 2 * shape.heads; ++slot) {
      row_kernels().add(sums + slot / group_size * size, head_gradients.row<float>(token) + slot * size, size);
    }
  });
}

}  // namespace

void Attention::prepare(const Workload& workload, int threads) {
  int64_t width = 0;
  for (const AttentionShape& shape : workload.attention) width = std::max(width, 2 * shape.heads * shape.head_size);
  head_gradients_.resize(workload.tokens_max * width);
  buffer_size_ = block_queries * ((workload.row_length_max + 15) / 16 * 16);
  scores_.resize(buffer_size_ * 2 * threads);
}

void Attention::set_rows(std::span<const int32_t> lengths) {
  rows_.clear();
  int64_t first = 0;
  for (const int32_t length : lengths) {
    rows_.push_back({first, length});
    first += length;
  }
  std::ranges::sort(rows_, std::greater(), &PackedRow::length);
}

template <class Body>
void Attention::for_each_head(const AttentionShape& shape, const Body& body) {
  parallel_tasks(std::ssize(rows_) * shape.heads, [&](int64_t task) {
    const PackedRow& row = rows_[task / shape.heads];
    body(Head{shape, task % shape.heads, row.first, row.length});
  });
}

Tensor Attention::score_buffer(int which, int64_t rows, int64_t cols) {
  assert(rows * cols <= buffer_size_);
  return {&scores_.at((2 * omp_get_thread_num() + which) * buffer_size_), DType::f32, rows, cols, cols};
}

void Attention::forward(const AttentionForward& op) {
  for_each_head(op.shape, [&](const Head& head) {
    for (int64_t query = 0; query < head.length; query += block_queries) {
      const Block block(head, query);
      const Tensor scores = score_buffer(0, block.queries, block.keys);
      gemm(op.shape.scale, {block.of_queries(head.own(op.qkv))}, {block.of_keys(head.keys(op.qkv)), true}, 0, scores);
      for (int64_t i = 0; i < block.queries; ++i) {
        const std::span<float> seen = block.visible_scores(head, scores, i);
        head.log_sum(op.log_sums, query + i) = row_kernels().softmax(seen.data(), std::ssize(seen), 1);
      }
      gemm(1, {scores}, {block.of_keys(head.values(op.qkv))}, 0, block.of_queries(head.own(op.out)));
    }
  });
}

void Attention::backward(const AttentionBackward& op) {
  const AttentionForward& forward = op.forward;
  const AttentionShape& shape = forward.shape;
  const int64_t width = 2 * shape.heads * shape.head_size;
  const Tensor head_gradients{head_gradients_.data(), DType::f32, forward.qkv.rows, width, width};
  assert(head_gradients.size() <= std::ssize(head_gradients_));

  for_each_head(shape, [&](const Head& head) {
    const Tensor d_keys = head.own(head_gradients);
    const Tensor d_values = head.columns(head_gradients, shape.heads + head.index);
    for (const Tensor& sums : {d_keys, d_values}) {
      for (int64_t i = 0; i < head.length; ++i) std::fill_n(sums.row<float>(i), sums.cols, 0.0F);
    }
    for (int64_t query = 0; query < head.length; query += block_queries) {
      const Block block(head, query);
      const Tensor queries = block.of_queries(head.own(forward.qkv));
      const Tensor keys = block.of_keys(head.keys(forward.qkv));
      const Tensor d_out = block.of_queries(head.own(op.d_out));
      const Tensor scores = score_buffer(0, block.queries, block.keys);
      const Tensor d_scores = score_buffer(1, block.queries, block.keys);
      gemm(shape.scale, {queries}, {keys, true}, 0, scores);
      gemm(1, {d_out}, {block.of_keys(head.values(forward.qkv)), true}, 0, d_scores);
      for (int64_t i = 0; i < block.queries; ++i) {
        const std::span<float> seen = block.visible_scores(head, scores, i);
        const float mean =
            row_kernels().dot(d_out.row<float>(i), head.own(forward.out).row<float>(query + i), d_out.cols);
        row_kernels().softmax_backward(seen.data(), block.visible(head, d_scores, i).data(), std::ssize(seen),
                                       head.log_sum(forward.log_sums, query + i), mean);
      }
      gemm(1, {scores, true}, {d_out}, 1, block.of_keys(d_values));
      gemm(shape.scale, {d_scores, true}, {queries}, 1, block.of_keys(d_keys));
      gemm(shape.scale, {d_scores}, {keys}, 0, block.of_queries(head.own(op.d_qkv)));
    }
  });
  sum_groups(shape, head_gradients, op.d_qkv);
}

// The query heads that share a key head are the rows of one product.
void attend_to_cache(const CachedAttention& op) {
  const AttentionShape& shape = op.shape;
  const int64_t group = shape.heads / shape.kv_heads;
  const int64_t size = shape.head_size;
  parallel_tasks(op.out.rows * shape.kv_heads, [&](int64_t task) {
    const int64_t token = task / shape.kv_heads;
    const int64_t kv_head = task % shape.kv_heads;
    const auto heads_of = [&](const Tensor& tensor) {
      return tensor.row_range(token, 1).col_range(kv_head * group * size, group * size).shaped(group, size);
    };
    const int64_t position = op.positions.row<int32_t>(0)[token];
    const int64_t first = first_key_of(shape, position);
    const Tensor seen = op.cache.row_range(op.starts.row<int32_t>(0)[token] + first, position + 1 - first);

    std::vector<float> memory(group * seen.rows);
    const Tensor scores{memory.data(), DType::f32, group, seen.rows, seen.rows};
    gemm(shape.scale, {heads_of(op.queries)}, {seen.col_range(kv_head * size, size), true}, 0, scores);
    for (int64_t i = 0; i < group; ++i) {
      const float slope = alibi_slope(shape, kv_head * group + i);
      if (slope > 0) row_kernels().subtract_distances(scores.row<float>(i), seen.rows, slope, seen.rows - 1);
      row_kernels().softmax(scores.row<float>(i), seen.rows, 1);
    }
    gemm(1, {scores}, {seen.col_range((shape.kv_heads + kv_head) * size, size)}, 0, heads_of(op.out));
  });
}

}  // namespace hone::trainer::cpu
