#pragma once

#include <cuda_runtime_api.h>

#include <string>
#include <string_view>

#include "common/error.hpp"

namespace hone::trainer::gpu {

// A CUDA error as a failure of its class. `doing` completes "while ...".
Error failure(cudaError_t status, std::string_view doing);

inline void check(cudaError_t status, std::string_view doing) {
  if (status != cudaSuccess) throw failure(status, doing);
}

// "13.0" for CUDA's 13000.
std::string cuda_version_name(int version);

}  // namespace hone::trainer::gpu
