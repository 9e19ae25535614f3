#pragma once

// The two ways to run attention. Their log_sums mean the same, so either's backward pass can follow either's forward.

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "worker/trainer/backend/cuda/context.hpp"
#include "worker/trainer/backend/cuda/cudnn/plan.hpp"
#include "worker/trainer/backend/cuda/kernels/kernels.hpp"
#include "worker/trainer/backend/row_groups.hpp"

namespace hone::trainer::gpu {

// Our own kernels, for any shape, type and length.
class PlainAttention {
 public:
  explicit PlainAttention(Context& context) : context_(context) {}

  void reserve(const Workload& workload);
  void set_rows(std::span<const int32_t> lengths);
  void describe_calls(std::vector<int64_t>& key) const;
  void run(const AttentionForward& op);
  void run(const AttentionBackward& op);

 private:
  Context& context_;
  Scratch starts_{context_, "attention's row table"};
  Scratch deltas_{context_, "attention's row sums"};
  PackedRows rows_;
};

// cuDNN, for one shape in bf16 or f16.
class CudnnAttention {
 public:
  // Builds a plan for each size, and grows `workspace` to suit them. Throws as CudnnPlan does.
  CudnnAttention(Context& context, Scratch& workspace, DType dtype, const AttentionShape& shape,
                 std::vector<PlanSize> sizes, int64_t rows_max);

  DType dtype() const { return dtype_; }
  const AttentionShape& shape() const { return shape_; }
  std::span<const PlanSize> sizes() const { return sizes_; }

  void set_rows(std::span<const int32_t> lengths);
  void set_groups(std::vector<RowGroup> groups);
  void describe_calls(std::vector<int64_t>& key) const;

  // These return false, having done nothing, when a row is too long for the plans or a matrix is misaligned.
  bool run(const AttentionForward& op);
  bool run(const AttentionBackward& op);

 private:
  size_t table_bytes(size_t groups) const;
  PlanOperands operands(const AttentionForward& op, size_t group) const;

  Context& context_;
  Scratch& workspace_;
  DType dtype_;
  AttentionShape shape_;
  std::vector<PlanSize> sizes_;
  std::vector<std::unique_ptr<CudnnPlan>> plans_;
  int64_t table_stride_ = 0;  // Each group has four tables this long: its lengths, then the three kinds of offsets.
  Scratch tables_{context_, "attention's row table"};
  // A group's place in log_sums need not be aligned, so cuDNN works on a copy.
  Scratch log_sums_{context_, "attention's row sums"};
  std::vector<RowGroup> groups_;
};

}  // namespace hone::trainer::gpu
