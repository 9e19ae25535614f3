#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <string>

namespace hone::trainer::gpu {

// A GPU as hone treats it. HONE_GPU_LIKE names an older or smaller card, whose generation, shared memory and memory
// then stand in for the real ones, so that what such a card needs can be tested on any.
struct Properties {
  std::string name;
  std::string uuid;  // As nvidia-smi writes it.
  int major = 0;
  std::string capability;
  int multiprocessors = 0;
  uint64_t shared_memory_bytes = 0;  // The most for one block.
  uint64_t memory_bytes = 0;
};

Properties properties_of(int index);

}  // namespace hone::trainer::gpu
