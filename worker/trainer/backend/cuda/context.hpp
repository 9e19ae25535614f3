#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "worker/trainer/backend/backend.hpp"
#include "worker/trainer/backend/cuda/owned.hpp"
#include "worker/trainer/backend/cuda/properties.hpp"

namespace hone::trainer::gpu {

// Frees device memory and takes it off its context's books.
struct Release {
  uint64_t* held = nullptr;
  size_t bytes = 0;

  void operator()(void* memory) const;
};
using Buffer = std::unique_ptr<void, Release>;

// One GPU: the stream that all work goes to, the memory held there, and the copies to and from it.
class Context {
 public:
  explicit Context(int device_index);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  const Properties& properties() const { return properties_; }
  cudaStream_t stream() const { return stream_.get(); }

  // Zeroed. `purpose` names it if the memory runs out. The buffer must not outlive the context.
  Buffer allocate(size_t bytes, std::string_view purpose);
  uint64_t free_bytes() const;
  uint64_t peak_bytes() const { return peak_bytes_; }

  // Goes through pinned memory, so it waits only when the device is a whole ring of uploads behind.
  void upload(const void* from, void* to, size_t bytes);
  void upload(const void* from, const Tensor& to);
  void download(const void* from, void* to, size_t bytes) const;
  void copy(const void* from, void* to, size_t bytes) const;
  void zero(void* memory, size_t bytes) const;
  void wait() const;

  // Notes one use of a kind of kernel, so that a run can show which kernels did its work.
  void count(const std::string& kernel) { ++kernel_counts_[kernel]; }
  const KernelCounts& kernel_counts() const { return kernel_counts_; }

  // As Backend's.
  void mark();
  std::vector<double> take_marks();

 private:
  struct Slab {
    Owned<void*, cudaFreeHost> memory;
    Owned<cudaEvent_t, cudaEventDestroy> drained;  // Follows the last copy out of it.
  };
  static constexpr size_t slab_bytes = size_t{4} << 20;

  void next_slab();
  // Returns where they are, once they are in the ring. They must fit a slab.
  const void* stage(const void* from, size_t bytes);

  Properties properties_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  std::array<Slab, 8> slabs_;
  size_t slab_ = 0;
  size_t slab_used_ = 0;
  std::vector<Owned<cudaEvent_t, cudaEventDestroy>> marks_;  // Kept for the next ones.
  size_t marks_used_ = 0;
  uint64_t held_bytes_ = 0;
  uint64_t peak_bytes_ = 0;
  KernelCounts kernel_counts_;
};

// A workspace. Growing it waits for the device and loses the contents, so prepare() sizes each one.
class Scratch {
 public:
  Scratch(Context& context, std::string_view purpose) : context_(context), purpose_(purpose) {}

  // It uses this memory, and allocates nothing, for as long as that is enough.
  void borrow(const Tensor& memory);
  void reserve(size_t bytes);
  void release();
  size_t bytes() const { return bytes_; }

  template <class T>
  T* as() const {
    return static_cast<T*>(memory_);
  }

 private:
  Context& context_;
  std::string_view purpose_;
  Buffer buffer_;
  void* memory_ = nullptr;
  size_t bytes_ = 0;
};

}  // namespace hone::trainer::gpu
