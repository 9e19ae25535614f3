#pragma once

// Which of the processor's instructions bf16 runs on.

#include <string>

#include "worker/trainer/backend/cpu/bf16_kernels.hpp"
#include "worker/trainer/backend/cpu/bf16_rows.hpp"

namespace hone::trainer::cpu {

// The best of "amx" and "avx512" that this processor has, or "none". HONE_CPU_BF16 may name another, or "emulated",
// which widens every operand and computes in f32. Throws Error(environment) if it names one that cannot run here.
std::string bf16_instructions();

// Chooses the instructions for the whole process. With "none" they are emulated.
void use_bf16_instructions(const std::string& name);

// Both are null while the instructions are emulated.
const Bf16Kernels* chosen_bf16_kernels();
const Bf16RowKernels* chosen_bf16_rows();

}  // namespace hone::trainer::cpu
