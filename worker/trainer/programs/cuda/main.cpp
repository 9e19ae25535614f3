#include "worker/trainer/backend/cuda/cuda.hpp"
#include "worker/trainer/engine/serve.hpp"

int main() { return hone::trainer::serve(hone::trainer::cuda_platform()); }
