// The product's flash attention, unchanged, as C++. It is apart from the other kernels because it is slow to compile.

#include "tests/worker/trainer/backend/cuda/emulation/language.hpp"
// The language comes first.
#include "worker/trainer/backend/cuda/kernels/flash_backward.cu"
#include "worker/trainer/backend/cuda/kernels/flash_forward.cu"
