#pragma once

#include "proto/messages/pipe.hpp"

namespace hone::trainer {

// Reads the model's config and every row, and plans the run for the described device. Throws what training would.
Preflight preflight(const piped::LocalJob& local, int samples);

}  // namespace hone::trainer
