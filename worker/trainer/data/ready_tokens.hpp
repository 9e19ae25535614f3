#pragma once

#include <cstdint>
#include <vector>

#include "worker/trainer/data/columns.hpp"

namespace hone::trainer {

struct Tokens {
  std::vector<int32_t> ids;
  std::vector<uint8_t> supervised;
};

// Reads `input_ids` with the row's `labels` or mask, without what its `attention_mask` marks as padding.
Tokens read_ready_tokens(const Columns& columns);

}  // namespace hone::trainer
