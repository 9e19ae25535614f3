// A block's threads as fibers. They are switched with _longjmp, because swapcontext makes a system call each time.

#include <ucontext.h>

#include <algorithm>
#include <csetjmp>
#include <deque>
#include <memory>
#include <span>

#include "tests/worker/trainer/backend/cuda/emulation/language.hpp"

namespace hone::emulator {
namespace {

constexpr unsigned lanes = 32;

enum class Stop { at_shuffle, at_barrier, at_end };

struct Fiber {
  using Stack = std::array<char, size_t{64} << 10>;
  std::unique_ptr<Stack> stack = std::make_unique_for_overwrite<Stack>();
  std::jmp_buf place;
  Stop stop = Stop::at_end;
  float offered = 0;
};

std::deque<Fiber> fibers;
std::jmp_buf scheduler;
const std::function<void()>* thread_body = nullptr;
std::array<float, lanes> shuffled;
bool backwards = false;
alignas(128) std::array<unsigned char, size_t{256} << 10> shared_memory;

[[gnu::noinline]] void switch_to(std::jmp_buf to, std::jmp_buf from) {
  if (_setjmp(from) == 0) _longjmp(to, 1);
}

void stop(Stop where) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.stop = where;
  switch_to(scheduler, fiber.place);
}

void fiber_main() {
  for (;;) {
    stop(Stop::at_end);
    (*thread_body)();
  }
}

[[gnu::noinline]] void add_fiber() {
  threadIdx.x = static_cast<unsigned>(fibers.size());
  Fiber::Stack& stack = *fibers.emplace_back().stack;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = stack.data(), .ss_flags = 0, .ss_size = stack.size()};
  makecontext(&context, fiber_main, 0);
  if (_setjmp(scheduler) == 0) setcontext(&context);
}

unsigned in_order(unsigned i, unsigned count) { return backwards ? count - 1 - i : i; }

// Runs a warp up to the next barrier, or to its end.
Stop run_warp(unsigned first) {
  for (;;) {
    for (unsigned lane = 0; lane < lanes; ++lane) {
      threadIdx.x = first + in_order(lane, lanes);
      switch_to(fibers[threadIdx.x].place, scheduler);
    }
    for (unsigned lane = 0; lane < lanes; ++lane) {
      require(fibers[first + lane].stop == fibers[first].stop, "a whole warp reaches each shuffle and barrier");
      shuffled[lane] = fibers[first + lane].offered;
    }
    if (fibers[first].stop != Stop::at_shuffle) return fibers[first].stop;
  }
}

void run_block(unsigned warps) {
  for (Stop reached = Stop::at_barrier; reached != Stop::at_end;) {
    reached = run_warp(in_order(0, warps) * lanes);
    for (unsigned warp = 1; warp < warps; ++warp) {
      require(run_warp(in_order(warp, warps) * lanes) == reached, "a whole block reaches each barrier");
    }
  }
}

}  // namespace

void run_grid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()>& thread) {
  require(block.x > 0 && block.x <= 1024 && block.x % lanes == 0 && block.y * block.z == 1,
          "a block is one row of up to 32 whole warps");
  require(grid.x > 0 && grid.y > 0 && grid.z > 0 && grid.x < (1U << 31) && grid.y < 65536 && grid.z < 65536,
          "a grid is within CUDA's limits");
  while (fibers.size() < block.x) add_fiber();
  gridDim = grid;
  blockDim = block;
  thread_body = &thread;
  const unsigned blocks = grid.x * grid.y * grid.z;
  for (unsigned i = 0; i < blocks; ++i) {
    const unsigned index = in_order(i, blocks);
    blockIdx = {index % grid.x, index / grid.x % grid.y, index / grid.x / grid.y};
    // NaN, both in what the block may use and in what it must leave alone.
    const std::span guard = std::span(shared_memory).subspan(shared_bytes, shared_bytes > 0 ? 1024 : 0);
    std::fill(shared_memory.data(), guard.data() + guard.size(), 0xff);
    run_block(block.x / lanes);
    require(std::ranges::count(guard, 0xff) == std::ssize(guard), "a block keeps within its shared memory");
  }
}

void flip_thread_order() { backwards = !backwards; }

}  // namespace hone::emulator

void* dynamic_shared_memory() { return hone::emulator::shared_memory.data(); }

// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's.
void __syncthreads() { hone::emulator::stop(hone::emulator::Stop::at_barrier); }

float __shfl_xor_sync(unsigned mask, float value, int distance) {
  namespace emulator = hone::emulator;
  emulator::require(mask == ~0U, "a shuffle names the whole warp");
  emulator::fibers[threadIdx.x].offered = value;
  emulator::stop(emulator::Stop::at_shuffle);
  return emulator::shuffled.at((threadIdx.x % emulator::lanes) ^ distance);
}
// NOLINTEND(bugprone-reserved-identifier)
