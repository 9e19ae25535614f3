#pragma once

#include <cstdint>
#include <optional>

#include "proto/hardware/device.hpp"

namespace hone::agent {

// The memory that programs hold on a GPU, by the driver's management library: asking CUDA would itself take some. Empty
// for a CPU, and where that library is missing.
std::optional<uint64_t> memory_in_use(const Device& device);

// Whether a GPU on which hone runs nothing is somebody else's. A desktop's share does not count.
bool is_occupied(const Device& device);

}  // namespace hone::agent
