#pragma once

// Turns a spec's `auto` keys into values for one device. Nothing here touches the device.

#include <optional>

#include "worker/trainer/engine/learner.hpp"

namespace hone::trainer {

// The fastest sizing that fits, or else the most frugal. A resume passes the first attempt's, which is kept where the
// spec and the device allow. Throws Error(unsupported_hardware) for a precision or a quantisation that the device
// lacks.
Sizing choose_sizing(const Job& job, const Device& device, int ranks, const std::optional<Sizing>& earlier = {});

Sizing frugal_sizing(const Job& job, const Device& device, int ranks);

// What its steps will report: the run's own buffers, and its back end's workspaces.
uint64_t predicted_memory(const Job& job, const Sizing& sizing, const Device& device);
// The same, with room for what libraries take unseen.
uint64_t needed_memory(const Job& job, const Sizing& sizing, const Device& device);

Footprint footprint_of(const Job& job, const Sizing& sizing, const Device& device);

// What to tell the user if the run cannot fit, with what would.
std::optional<Error> memory_shortage(const Job& job, const Sizing& sizing, const Device& device);

}  // namespace hone::trainer
