#pragma once

// Which cuDNN plans a run needs, and how a micro-batch is cut into calls of them. The repeatable backward pass keeps
// rows x heads x length^2 scores, so a plan for long rows holds few of them. Preflight needs this too, so it needs no
// CUDA.

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "worker/trainer/backend/backend.hpp"

namespace hone::trainer {

// The bounds that a plan is built for.
struct PlanSize {
  int64_t rows = 0;
  int64_t length = 0;  // Of a row.
  int64_t tokens = 0;  // Of all rows together.
};

// The plans are causal and add nothing to their scores. Returns what else a shape needs, if anything.
std::optional<std::string_view> beyond_plans(const AttentionShape& shape);

// By rising length. They stop short of the longest row where one row's scores would take too much memory, and a shape
// that is beyond them has none.
std::vector<PlanSize> plan_sizes(const AttentionShape& shape, const Workload& workload);

// What cuDNN 9 asks for the largest of those plans on capability 9, with a little to spare.
int64_t expected_workspace_bytes(const Workload& workload);

// Neighbouring rows that one call handles.
struct RowGroup {
  size_t plan = 0;  // An index into the sizes.
  std::vector<int32_t> lengths;
  int64_t first_token = 0;
  int64_t tokens = 0;
};

// Nothing when a row is too long for every plan.
std::optional<std::vector<RowGroup>> group_rows(std::span<const int32_t> lengths, std::span<const PlanSize> sizes);

// Whether every micro-batch of the workload fits one call.
bool one_call_suffices(std::span<const PlanSize> sizes, const Workload& workload);

}  // namespace hone::trainer
