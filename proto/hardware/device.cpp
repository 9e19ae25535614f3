#include "proto/hardware/device.hpp"

namespace hone {

HONE_DEFINE_JSON(Device, accelerator, index, name, memory_bytes, threads, capability, precisions, uuid, driver,
                 shared_memory_bytes, libraries, trials);
HONE_DEFINE_JSON(Reading, busy_percent, memory_used_bytes, memory_total_bytes, temperature_celsius, ecc_corrected,
                 ecc_uncorrected, xid_errors, last_xid);

}  // namespace hone
