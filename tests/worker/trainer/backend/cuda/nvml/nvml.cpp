// As much of NVML as hone uses. Every GPU is one and the same, and has had one Xid error. EMULATED_NVML_STATUS is what
// starting it returns. With EMULATED_MIG it is known only as a MIG instance, which has memory and no other readings.

#include <array>
#include <cstdlib>
#include <string_view>
#include <utility>

namespace {

using Wide = unsigned long long;

struct Event {
  void* device;
  Wide type;
  Wide data;
};

constexpr int not_supported = 3;
constexpr int not_found = 6;
constexpr int timed_out = 10;
int gpu = 0;
int mig_instance = 0;
bool xid_is_due = false;

template <class T>
int answer(T* place, T value) {
  *place = value;
  return 0;
}

}  // namespace

extern "C" {

int nvmlInit_v2() {
  const char* status = std::getenv("EMULATED_NVML_STATUS");
  return status == nullptr ? 0 : std::atoi(status);
}

int nvmlDeviceGetHandleByUUID(const char* uuid, void** device) {
  const bool is_mig = std::getenv("EMULATED_MIG") != nullptr;
  if (!std::string_view(uuid).starts_with(is_mig ? "MIG-" : "GPU-")) return not_found;
  return answer<void*>(device, is_mig ? &mig_instance : &gpu);
}

int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(void* /*instance*/, void** card) { return answer<void*>(card, &gpu); }

// The version, then total, reserved, free and used.
int nvmlDeviceGetMemoryInfo_v2(void* /*device*/, std::array<Wide, 5>* memory) {
  return answer(memory, {0, 16ULL << 30, 0, 15ULL << 30, 1ULL << 30});
}

int nvmlDeviceGetUtilizationRates(void* device, std::array<unsigned, 2>* use) {
  return device == &gpu ? answer(use, {37, 5}) : not_supported;
}

int nvmlDeviceGetTemperature(void* device, int /*sensor*/, unsigned* celsius) {
  return device == &gpu ? answer(celsius, 61U) : not_supported;
}

int nvmlDeviceGetTotalEccErrors(void* device, int uncorrected, int /*counter*/, Wide* count) {
  return device == &gpu ? answer<Wide>(count, uncorrected != 0 ? 1 : 4) : not_supported;
}

int nvmlEventSetCreate(void** set) { return answer<void*>(set, &xid_is_due); }

int nvmlDeviceRegisterEvents(void* /*device*/, Wide /*types*/, void* /*set*/) { return answer(&xid_is_due, true); }

int nvmlEventSetWait_v2(void* /*set*/, Event* event, unsigned /*milliseconds*/) {
  return std::exchange(xid_is_due, false) ? answer(event, {&gpu, 8, 79}) : timed_out;
}
}
