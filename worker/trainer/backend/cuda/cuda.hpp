#pragma once

#include "worker/trainer/backend/backend.hpp"

namespace hone::trainer {

// The CUDA back end: f32, f16, and from compute capability 8.0 bf16. A back end is used on the thread that opened it.
Platform cuda_platform();

}  // namespace hone::trainer
