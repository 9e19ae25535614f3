#pragma once

#include "worker/trainer/backend/backend.hpp"

namespace hone::trainer {

// The device with its `trials` filled in, and without any precision that it got wrong. It takes seconds and a few
// megabytes. Throws Error if it could not be carried out, as when another program holds all the memory.
Device self_test(const Platform& platform, Device device);

}  // namespace hone::trainer
