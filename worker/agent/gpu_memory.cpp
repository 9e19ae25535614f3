#include "worker/agent/gpu_memory.hpp"

#include <dlfcn.h>

#include <algorithm>

#include "common/environment.hpp"

namespace hone::agent {
namespace {

// NVML comes with the driver, and `hone` must run without one; so it is loaded by hand, and these mirror nvml.h.
struct NvmlMemory {
  unsigned version = sizeof(NvmlMemory) | 2U << 24;
  unsigned long long total = 0;
  unsigned long long reserved = 0;
  unsigned long long free = 0;
  unsigned long long used = 0;
};

struct Nvml {
  int (*find)(const char* uuid, void** device) = nullptr;
  int (*read_memory)(void* device, NvmlMemory* memory) = nullptr;
};

Nvml load_nvml() {
  void* library = ::dlopen("libnvidia-ml.so.1", RTLD_NOW);
  if (library == nullptr) return {};
  const auto start = reinterpret_cast<int (*)()>(::dlsym(library, "nvmlInit_v2"));
  if (start == nullptr || start() != 0) return {};
  return {reinterpret_cast<decltype(Nvml::find)>(::dlsym(library, "nvmlDeviceGetHandleByUUID")),
          reinterpret_cast<decltype(Nvml::read_memory)>(::dlsym(library, "nvmlDeviceGetMemoryInfo_v2"))};
}

std::optional<NvmlMemory> read_gpu_memory(const Device& device) {
  if (device.uuid.empty() || variable(share_gpu_variable)) return std::nullopt;
  static const Nvml nvml = load_nvml();
  void* handle = nullptr;
  NvmlMemory memory;
  const bool read = nvml.find != nullptr && nvml.read_memory != nullptr &&
                    nvml.find(device.uuid.c_str(), &handle) == 0 && nvml.read_memory(handle, &memory) == 0;
  return read ? std::optional(memory) : std::nullopt;
}

}  // namespace

std::optional<uint64_t> memory_in_use(const Device& device) {
  const std::optional<NvmlMemory> memory = read_gpu_memory(device);
  return memory ? std::optional<uint64_t>(memory->used) : std::nullopt;
}

bool is_occupied(const Device& device) {
  const std::optional<NvmlMemory> memory = read_gpu_memory(device);
  return memory && memory->used > std::max(memory->total / 10, 2ULL << 30);
}

}  // namespace hone::agent
