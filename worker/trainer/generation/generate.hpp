#pragma once

#include "proto/messages/pipe.hpp"
#include "worker/trainer/backend/backend.hpp"

namespace hone::trainer {

// `hone generate`: loads a model onto one device, and answers the prompts. Throws Error.
piped::Generated generate(const piped::Generate& request, const Platform& platform);

}  // namespace hone::trainer
