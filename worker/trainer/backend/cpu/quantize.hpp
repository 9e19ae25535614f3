#pragma once

#include "worker/trainer/backend/ops.hpp"

namespace hone::trainer::cpu {

void quantize(const Quantize& op);
void dequantize(const Dequantize& op);
void transpose(const Transpose& op);

}  // namespace hone::trainer::cpu
