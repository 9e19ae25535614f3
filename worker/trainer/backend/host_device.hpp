#pragma once

// Marks a function that the CPU and the GPU share, so that both compute the same bits.
#ifdef __CUDACC__
#define HONE_HOST_DEVICE __host__ __device__
#else
#define HONE_HOST_DEVICE
#endif
