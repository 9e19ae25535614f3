#pragma once

#include <span>
#include <vector>

#include "worker/trainer/backend/backend.hpp"

namespace hone::trainer::cpu {

// Attention over packed rows, a block of queries at a time, so that its memory is linear in a row's length.
class Attention {
 public:
  void prepare(const Workload& workload, int threads);
  uint64_t workspace_bytes() const { return (scores_.size() + head_gradients_.size()) * sizeof(float); }
  void set_rows(std::span<const int32_t> lengths);

  void forward(const AttentionForward& op);
  void backward(const AttentionBackward& op);

 private:
  struct PackedRow {
    int64_t first = 0;
    int64_t length = 0;
  };

  template <class Body>
  void for_each_head(const AttentionShape& shape, const Body& body);
  // One of the calling thread's two buffers.
  Tensor score_buffer(int which, int64_t rows, int64_t cols);

  std::vector<PackedRow> rows_;  // Longest first, so that no thread is left alone with a long one.
  int64_t buffer_size_ = 0;
  std::vector<float> scores_;
  // Key and value gradients for each query head, which lets the heads of a group run apart.
  std::vector<float> head_gradients_;
};

void attend_to_cache(const CachedAttention& op);

}  // namespace hone::trainer::cpu
