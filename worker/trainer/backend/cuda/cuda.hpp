#pragma once

#include "worker/trainer/backend/backend.hpp"

namespace hone::trainer {

// The CUDA back end: bf16 from compute capability 8.0, and f32. A back end is used on the thread that opened it.
Platform cuda_platform();

}  // namespace hone::trainer
