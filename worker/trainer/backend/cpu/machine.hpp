#pragma once

#include "proto/hardware/device.hpp"

namespace hone::trainer::cpu {

// This machine's cores and free memory as one device, within the process's affinity mask and control group.
Device describe_machine();

// Within the control group's limit; 0 when unknown.
uint64_t free_memory();

}  // namespace hone::trainer::cpu
