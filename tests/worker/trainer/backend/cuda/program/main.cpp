// The CUDA trainer over emulated GPUs, which EMULATED_GPUS, EMULATED_DRIVER, EMULATED_MEMORY_MIB and EMULATED_WRONG
// (fp32 or bf16) describe.

#include "common/environment.hpp"
#include "tests/worker/trainer/backend/cuda/emulation/emulator.hpp"
#include "worker/trainer/backend/cuda/cuda.hpp"
#include "worker/trainer/engine/serve.hpp"

int main() {
  using hone::variable;
  using hone::emulator::machine;
  using hone::trainer::DType;
  machine.gpus = std::atoi(variable("EMULATED_GPUS").value_or("1").c_str());
  if (const auto version = variable("EMULATED_DRIVER")) machine.driver_version = std::atoi(version->c_str());
  if (const auto mib = hone::positive_variable("EMULATED_MEMORY_MIB"))
    machine.memory_bytes = static_cast<uint64_t>(*mib) << 20;
  if (const auto type = variable("EMULATED_WRONG")) machine.wrong_products = type == "bf16" ? DType::bf16 : DType::f32;
  return hone::trainer::serve(hone::trainer::cuda_platform());
}
