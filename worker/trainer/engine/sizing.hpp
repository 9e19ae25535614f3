#pragma once

// Turns a spec's `auto` keys into values for one device. Nothing here touches the device.

#include <optional>
#include <span>

#include "worker/trainer/engine/learner.hpp"

namespace hone::trainer {

// The host memory that one rank may take for offloading. It is empty where the machine is not known, as in preflight,
// and is then taken to be enough.
using HostMemory = std::optional<uint64_t>;

// HONE_HOST_MEMORY_GIB, if it is set.
HostMemory assumed_host_memory();
// That, or else an even share of what this machine can spare now.
HostMemory measure_host_memory(int ranks_on_machine);

// The fastest sizing that fits, or else the most frugal. A resume passes the first attempt's, which is kept where the
// spec and the device allow. Throws Error(unsupported_hardware) for a precision or a quantisation that the device
// lacks.
Sizing choose_sizing(const Job& job, const Device& device, int ranks, HostMemory host,
                     const std::optional<Sizing>& earlier = {});

Sizing frugal_sizing(const Job& job, const Device& device, int ranks, HostMemory host);

// What one rank asks of its team's sizing, and the sizing that serves `own` and every one of those requests.
Json sizing_request(const Sizing& own);
Sizing tightest_sizing(const Job& job, Sizing own, std::span<const Json> requests);

// What its steps will report: the run's own buffers, and its back end's workspaces.
uint64_t predicted_memory(const Job& job, const Sizing& sizing, const Device& device);
// The same, with room for what libraries take unseen.
uint64_t needed_memory(const Job& job, const Sizing& sizing, const Device& device);

Footprint footprint_of(const Job& job, const Sizing& sizing, const Device& device, HostMemory host);

// What to tell the user if the run cannot fit, with what would.
std::optional<Error> memory_shortage(const Job& job, const Sizing& sizing, const Device& device, HostMemory host);

}  // namespace hone::trainer
