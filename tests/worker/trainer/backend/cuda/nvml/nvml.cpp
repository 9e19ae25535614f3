// As much of NVML as hone uses. Every GPU is one and the same, and has had one Xid error. EMULATED_NVML_STATUS is what
// starting it returns.

#include <array>
#include <cstdlib>
#include <utility>

namespace {

using Wide = unsigned long long;

struct Event {
  void* device;
  Wide type;
  Wide data;
};

constexpr int timed_out = 10;
int gpu = 0;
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

int nvmlDeviceGetHandleByUUID(const char* /*uuid*/, void** device) { return answer<void*>(device, &gpu); }

// The version, then total, reserved, free and used.
int nvmlDeviceGetMemoryInfo_v2(void* /*device*/, std::array<Wide, 5>* memory) {
  return answer(memory, {0, 16ULL << 30, 0, 15ULL << 30, 1ULL << 30});
}

int nvmlDeviceGetUtilizationRates(void* /*device*/, std::array<unsigned, 2>* use) { return answer(use, {37, 5}); }

int nvmlDeviceGetTemperature(void* /*device*/, int /*sensor*/, unsigned* celsius) { return answer(celsius, 61U); }

int nvmlDeviceGetTotalEccErrors(void* /*device*/, int uncorrected, int /*counter*/, Wide* count) {
  return answer<Wide>(count, uncorrected != 0 ? 1 : 4);
}

int nvmlEventSetCreate(void** set) { return answer<void*>(set, &xid_is_due); }

int nvmlDeviceRegisterEvents(void* /*device*/, Wide /*types*/, void* /*set*/) { return answer(&xid_is_due, true); }

int nvmlEventSetWait_v2(void* /*set*/, Event* event, unsigned /*milliseconds*/) {
  return std::exchange(xid_is_due, false) ? answer(event, {&gpu, 8, 79}) : timed_out;
}
}
