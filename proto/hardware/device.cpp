#include "proto/hardware/device.hpp"

namespace hone {

HONE_DEFINE_JSON(Device, accelerator, index, name, memory_bytes, threads, capability, precisions, uuid, driver);

}  // namespace hone
