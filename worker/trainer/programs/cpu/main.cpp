#include "worker/trainer/backend/cpu/cpu.hpp"
#include "worker/trainer/engine/serve.hpp"

int main() { return hone::trainer::serve(hone::trainer::cpu_platform()); }
