#include "worker/trainer/backend/cuda/row_groups.hpp"

#include <algorithm>
#include <limits>

#include "worker/trainer/backend/cuda/sizes.hpp"

namespace hone::trainer::gpu {
namespace {

constexpr int64_t score_bytes_wanted = int64_t{512} << 20;
constexpr int64_t score_bytes_max = int64_t{4} << 30;  // For a plan of a single row.
// Enough to fill a GPU. The rest of the workspace grows with the tokens, and unused rows cost time.
constexpr int64_t call_tokens_max = 8192;
constexpr int64_t call_rows_max = 64;
// A plan takes up to seconds to build, so short rows share one.
constexpr int64_t first_length = 512;
constexpr int64_t length_unit = 128;

}  // namespace

std::vector<PlanSize> plan_sizes(const AttentionShape& shape, const Workload& workload) {
  const int64_t longest = round_up(std::max<int64_t>(workload.row_length_max, 1), length_unit);
  const int64_t rows_max = std::clamp<int64_t>(workload.rows_max, 1, call_rows_max);
  const int64_t tokens_max = round_up(std::min(workload.tokens_max, call_tokens_max), length_unit);
  std::vector<PlanSize> sizes;
  for (int64_t bound = first_length; sizes.empty() || sizes.back().length < longest; bound *= 2) {
    const int64_t length = std::min(bound, longest);
    const int64_t row_bytes = shape.heads * length * length * size_of(DType::bf16);
    const int64_t rows = std::clamp<int64_t>(score_bytes_wanted / row_bytes, 1, rows_max);
    const int64_t tokens = std::clamp(tokens_max, length, rows * length);
    // Offsets are 32 bits wide, and cuDNN multiplies them by the number of query heads in a group.
    const int64_t last_offset = tokens * qkv_width(shape) * (shape.heads / shape.kv_heads);
    if (row_bytes > score_bytes_max || last_offset > std::numeric_limits<int32_t>::max()) break;

    // A shorter plan earns its place only by holding more rows.
    if (!sizes.empty() && sizes.back().rows == rows) sizes.pop_back();
    sizes.push_back({.rows = rows, .length = length, .tokens = tokens});
  }
  return sizes;
}

std::optional<std::vector<RowGroup>> group_rows(std::span<const int32_t> lengths, std::span<const PlanSize> sizes) {
  std::vector<RowGroup> groups;
  int64_t token = 0;
  for (const int32_t length : lengths) {
    const auto own =
        static_cast<size_t>(std::ranges::lower_bound(sizes, length, {}, &PlanSize::length) - sizes.begin());
    if (own == sizes.size()) return std::nullopt;

    const auto has_room = [&](const RowGroup& group) {
      const PlanSize& size = sizes[std::max(group.plan, own)];
      return std::ssize(group.lengths) < size.rows && group.tokens + length <= size.tokens;
    };
    if (groups.empty() || !has_room(groups.back())) groups.push_back({.first_token = token});
    RowGroup& group = groups.back();
    group.plan = std::max(group.plan, own);
    group.lengths.push_back(length);
    group.tokens += length;
    token += length;
  }
  return groups;
}

}  // namespace hone::trainer::gpu
