#pragma once

#include <vector>

#include "worker/trainer/backend/cuda/context.hpp"

namespace hone::trainer::gpu {

// Copies between the GPU and page-locked host memory. They have a stream of their own, so the GPU's copy engines run
// them while the context's stream computes.
class Transfers {
 public:
  explicit Transfers(Context& context);
  Transfers(const Transfers&) = delete;
  Transfers& operator=(const Transfers&) = delete;
  ~Transfers();

  // As Backend's, and as the operations StartTransfer and AwaitTransfers.
  void* allocate_host(size_t bytes);
  void start(const StartTransfer& op);
  void await();

 private:
  // Holds back the work that `waiting` is given from now on, until the work that `ahead` has now is done.
  void order(cudaStream_t ahead, cudaStream_t waiting);

  Context& context_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  Owned<cudaEvent_t, cudaEventDestroy> event_;
  std::vector<Owned<void*, cudaFreeHost>> host_blocks_;
  uint64_t host_bytes_ = 0;
};

}  // namespace hone::trainer::gpu
