#include "worker/trainer/backend/cuda/attention_paths.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "worker/trainer/backend/cuda/sizes.hpp"

namespace hone::trainer::gpu {
namespace {

constexpr int64_t tables_per_group = 4;

bool aligned_for_cudnn(const Tensor& tensor) { return row_alignment(tensor) >= vector_bytes; }

Tensor rows_of(const Tensor& matrix, const RowGroup& group) {
  return matrix.row_range(group.first_token, group.tokens);
}

}  // namespace

void PlainAttention::reserve(const Workload& workload) {
  starts_.reserve((workload.rows_max + 1) * sizeof(int32_t));
  for (const AttentionShape& shape : workload.attention) {
    deltas_.reserve(workload.tokens_max * shape.heads * sizeof(float));
  }
}

void PlainAttention::set_rows(std::span<const int32_t> lengths) {
  std::vector<int32_t> starts(lengths.size() + 1);
  std::inclusive_scan(lengths.begin(), lengths.end(), starts.begin() + 1);
  starts_.reserve(starts.size() * sizeof(int32_t));
  context_.upload(starts.data(), starts_.as<void>(), starts.size() * sizeof(int32_t));
  rows_ = {.starts = starts_.as<int32_t>(), .count = static_cast<int>(lengths.size())};
}

void PlainAttention::describe_calls(std::vector<int64_t>& key) const {
  key.insert(key.end(), {rows_.count, static_cast<int64_t>(starts_.bytes()), static_cast<int64_t>(deltas_.bytes())});
}

void PlainAttention::run(const AttentionForward& op) {
  enqueue(context_.stream(), op, rows_, context_.properties().shared_memory_bytes);
}

void PlainAttention::run(const AttentionBackward& op) {
  deltas_.reserve(op.forward.log_sums.bytes());
  enqueue(context_.stream(), op, rows_, context_.properties().shared_memory_bytes, deltas_.as<float>());
}

CudnnAttention::CudnnAttention(Context& context, Scratch& workspace, DType dtype, const AttentionShape& shape,
                               std::vector<PlanSize> sizes, int64_t rows_max)
    : context_(context), workspace_(workspace), dtype_(dtype), shape_(shape), sizes_(std::move(sizes)) {
  for (const PlanSize& size : sizes_) {
    plans_.push_back(build_cudnn_plan(context_.stream(), dtype_, shape_, size));
    workspace_.reserve(plans_.back()->workspace_bytes());
    log_sums_.reserve(size.tokens * shape_.heads * sizeof(float));
    table_stride_ = std::max(table_stride_, round_up(size.rows + 1, vector_bytes / size_of(DType::i32)));
  }
  tables_.reserve(table_bytes(rows_max));
}

size_t CudnnAttention::table_bytes(size_t groups) const {
  return groups * tables_per_group * table_stride_ * sizeof(int32_t);
}

void CudnnAttention::set_rows(std::span<const int32_t> lengths) {
  set_groups(group_rows(lengths, sizes_).value_or(std::vector<RowGroup>{}));
}

void CudnnAttention::set_groups(std::vector<RowGroup> groups) {
  groups_ = std::move(groups);
  std::vector<int32_t> tables;
  for (const RowGroup& group : groups_) {
    std::vector<int32_t> lengths = group.lengths;
    lengths.resize(table_stride_);
    tables.insert(tables.end(), lengths.begin(), lengths.end());
    for (const int64_t width : {qkv_width(shape_), out_width(shape_), shape_.heads}) {
      for (int64_t tokens = 0; const int32_t length : lengths) {
        tables.push_back(static_cast<int32_t>(tokens * width));
        tokens += length;
      }
    }
  }
  tables_.reserve(table_bytes(groups_.size()));
  context_.upload(tables.data(), tables_.as<void>(), table_bytes(groups_.size()));
}

void CudnnAttention::describe_calls(std::vector<int64_t>& key) const {
  key.insert(key.end(), {std::ssize(groups_), static_cast<int64_t>(tables_.bytes())});
  for (const RowGroup& group : groups_) key.insert(key.end(), {static_cast<int64_t>(group.plan), group.tokens});
}

PlanOperands CudnnAttention::operands(const AttentionForward& op, size_t group) const {
  int32_t* const tables = tables_.as<int32_t>() + table_bytes(group) / sizeof(int32_t);
  return {.qkv = rows_of(op.qkv, groups_[group]).data,
          .out = rows_of(op.out, groups_[group]).data,
          .log_sums = log_sums_.as<void>(),
          .lengths = tables,
          .qkv_offsets = tables + table_stride_,
          .out_offsets = tables + 2 * table_stride_,
          .log_sum_offsets = tables + 3 * table_stride_,
          .workspace = workspace_.as<void>()};
}

bool CudnnAttention::run(const AttentionForward& op) {
  if (groups_.empty() || !std::ranges::all_of(std::array{op.qkv, op.out}, aligned_for_cudnn)) return false;
  for (size_t i = 0; i < groups_.size(); ++i) {
    plans_[groups_[i].plan]->forward(operands(op, i));
    const Tensor log_sums = rows_of(op.log_sums, groups_[i]);
    context_.copy(log_sums_.as<void>(), log_sums.data, log_sums.bytes());
  }
  return true;
}

bool CudnnAttention::run(const AttentionBackward& op) {
  const std::array matrices{op.forward.qkv, op.forward.out, op.d_out, op.d_qkv};
  if (groups_.empty() || !std::ranges::all_of(matrices, aligned_for_cudnn)) return false;
  for (size_t i = 0; i < groups_.size(); ++i) {
    const Tensor log_sums = rows_of(op.forward.log_sums, groups_[i]);
    context_.copy(log_sums.data, log_sums_.as<void>(), log_sums.bytes());
    PlanOperands memory = operands(op.forward, i);
    memory.d_out = rows_of(op.d_out, groups_[i]).data;
    memory.d_qkv = rows_of(op.d_qkv, groups_[i]).data;
    plans_[groups_[i].plan]->backward(memory);
  }
  return true;
}

}  // namespace hone::trainer::gpu
