#include "worker/trainer/backend/cuda/context.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "common/words.hpp"
#include "worker/trainer/backend/cuda/sizes.hpp"
#include "worker/trainer/backend/cuda/status.hpp"

namespace hone::trainer::gpu {
namespace {

Error out_of_memory(size_t bytes, std::string_view purpose, uint64_t held) {
  const Error general = failure(cudaErrorMemoryAllocation, "allocating");
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "reading the GPU's free memory");
  return {general.failure_class(),
          fmt::format("the GPU has {} free of {}, too little for {} of {}; this run already holds {}",
                      format_bytes(free), format_bytes(total), format_bytes(bytes), purpose, format_bytes(held)),
          general.fix()};
}

}  // namespace

void Release::operator()(void* memory) const {
  static_cast<void>(cudaFree(memory));
  *held -= bytes;
}

Context::Context(int device_index) {
  constexpr std::string_view doing = "opening the GPU";
  check(cudaSetDevice(device_index), doing);
  // A blocking stream, so that whatever a library sets up on the default stream comes before our work.
  cudaStream_t stream = nullptr;
  check(cudaStreamCreate(&stream), doing);
  stream_.reset(stream);

  for (Slab& slab : slabs_) {
    void* memory = nullptr;
    const cudaError_t status = cudaMallocHost(&memory, slab_bytes);
    if (status == cudaErrorMemoryAllocation) {
      throw Error(FailureClass::host_oom, "the host has no memory to pin for copies to the GPU", "Free some memory");
    }
    check(status, doing);
    slab.memory.reset(memory);
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), doing);
    slab.drained.reset(event);
  }
}

// Queued copies may still be reading the slabs.
Context::~Context() { static_cast<void>(cudaStreamSynchronize(stream())); }

Buffer Context::allocate(size_t bytes, std::string_view purpose) {
  bytes = std::max<size_t>(bytes, 1);
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) throw out_of_memory(bytes, purpose, held_bytes_);
  check(status, "allocating memory");

  Buffer buffer(memory, Release{&held_bytes_, bytes});
  held_bytes_ += bytes;
  peak_bytes_ = std::max(peak_bytes_, held_bytes_);
  zero(memory, bytes);
  return buffer;
}

void Context::next_slab() {
  check(cudaEventRecord(slabs_[slab_].drained.get(), stream()), "copying to the GPU");
  slab_ = (slab_ + 1) % slabs_.size();
  slab_used_ = 0;
  // An event that was never recorded counts as done.
  check(cudaEventSynchronize(slabs_[slab_].drained.get()), "copying to the GPU");
}

void Context::upload(const void* from, void* to, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    if (slab_used_ == slab_bytes) next_slab();
    const size_t count = std::min(bytes - done, slab_bytes - slab_used_);
    std::byte* const staged = static_cast<std::byte*>(slabs_[slab_].memory.get()) + slab_used_;
    std::memcpy(staged, static_cast<const std::byte*>(from) + done, count);
    check(cudaMemcpyAsync(static_cast<std::byte*>(to) + done, staged, count, cudaMemcpyHostToDevice, stream()),
          "copying to the GPU");
    slab_used_ += static_cast<size_t>(round_up(static_cast<int64_t>(count), vector_bytes));
    done += count;
  }
}

void Context::download(const void* from, void* to, size_t bytes) const {
  if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream()), "copying from the GPU");
  wait();
}

void Context::copy(const void* from, void* to, size_t bytes) const {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream()), "copying within the GPU");
}

void Context::zero(void* memory, size_t bytes) const {
  if (bytes > 0) check(cudaMemsetAsync(memory, 0, bytes, stream()), "clearing memory");
}

void Context::wait() const { check(cudaStreamSynchronize(stream()), "waiting for the GPU"); }

void Scratch::reserve(size_t bytes) {
  if (bytes <= bytes_) return;
  release();
  buffer_ = context_.allocate(bytes, purpose_);
  bytes_ = bytes;
}

void Scratch::release() {
  context_.wait();
  buffer_.reset();
  bytes_ = 0;
}

}  // namespace hone::trainer::gpu
