#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/json.hpp"

namespace hone {

// For testing on a machine with one GPU: set it, and each device that is asked for is a share of that GPU.
inline constexpr const char* share_gpu_variable = "HONE_SHARE_GPU";

// Something that runs one rank: a GPU, or a share of a machine's cores.
struct Device {
  std::string accelerator = "cpu";  // cpu or cuda.
  int index = 0;                    // For cuda, the ordinal among the GPUs that the process can see.
  std::string name;
  uint64_t memory_bytes = 0;            // 0 when unknown.
  int threads = 1;                      // CPU threads that its trainer may use.
  std::string capability;               // "9.0" for a GPU, the vector instruction set for a CPU.
  std::vector<std::string> precisions;  // Best first.
  std::string uuid;                     // A GPU's.
  std::string driver;                   // A GPU's.

  // "cuda:0".
  std::string label() const { return accelerator + ':' + std::to_string(index); }
  // Tells it from its worker's other devices, also when the loss of one has renumbered the rest.
  std::string key() const { return uuid.empty() ? label() : uuid; }
};
HONE_DECLARE_JSON(Device);

}  // namespace hone
