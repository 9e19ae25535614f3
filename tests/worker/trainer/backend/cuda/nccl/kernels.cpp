// The kernels that run between collectives, unchanged, as C++.

#include "tests/worker/trainer/backend/cuda/emulation/language.hpp"
// The language comes first.
#include "worker/trainer/backend/cuda/kernels/ranks.cu"
