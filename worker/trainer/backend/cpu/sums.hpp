#pragma once

// Sums whose terms lie in many rows. Their order follows from the shapes alone, never from the number of threads.

#include "worker/trainer/backend/ops.hpp"

namespace hone::trainer::cpu {

void add_up(const Sum& op);
void add_up(const ColumnSums& op);
void add_up(const ScatterAdd& op);

}  // namespace hone::trainer::cpu
