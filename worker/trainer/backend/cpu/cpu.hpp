#pragma once

#include "worker/trainer/backend/backend.hpp"

namespace hone::trainer {

// The CPU back end: f32 only.
Platform cpu_platform();

}  // namespace hone::trainer
