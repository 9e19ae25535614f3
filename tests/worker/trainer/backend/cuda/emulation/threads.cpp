// A block's threads as fibers. They are switched with _longjmp, because swapcontext makes a system call each time.

#include "tests/worker/trainer/backend/cuda/emulation/threads.hpp"

#include <ucontext.h>

#include <algorithm>
#include <csetjmp>
#include <memory>
#include <span>
#include <vector>

#include "tests/worker/trainer/backend/cuda/emulation/language.hpp"

namespace hone::emulator {
namespace {

enum class Stop { at_instruction, at_barrier, at_end };

struct Fiber {
  using Stack = std::array<char, size_t{64} << 10>;
  std::unique_ptr<Stack> stack = std::make_unique_for_overwrite<Stack>();
  std::jmp_buf place;
  Stop stop = Stop::at_end;
  WarpInstruction instruction = nullptr;
  AsyncCopies copies;
};

std::vector<std::unique_ptr<Fiber>> fibers;
std::jmp_buf scheduler;
const std::function<void()>* thread_body = nullptr;
std::array<void*, lanes> warp_operands;
size_t block_shared_bytes = 0;
bool backwards = false;
alignas(128) std::array<unsigned char, size_t{256} << 10> shared_memory;

[[gnu::noinline]] void switch_to(std::jmp_buf to, std::jmp_buf from) {
  if (_setjmp(from) == 0) _longjmp(to, 1);
}

unsigned in_order(unsigned i, unsigned count) { return backwards ? count - 1 - i : i; }

// A lane hands over to the next one itself, which halves the switches. The warp's last lane returns to the scheduler.
void stop(Stop where, WarpInstruction instruction = nullptr) {
  Fiber& fiber = *fibers[threadIdx.x];
  fiber.stop = where;
  fiber.instruction = instruction;
  if (threadIdx.x % lanes == in_order(lanes - 1, lanes)) return switch_to(scheduler, fiber.place);
  threadIdx.x = backwards ? threadIdx.x - 1 : threadIdx.x + 1;
  switch_to(fibers[threadIdx.x]->place, fiber.place);
}

void fiber_main() {
  switch_to(scheduler, fibers[threadIdx.x]->place);
  for (;;) {
    own_copies().waits = 0;
    (*thread_body)();
    require(own_copies().pending.empty(), "a thread waits for its asynchronous copies before it ends");
    stop(Stop::at_end);
  }
}

[[gnu::noinline]] void add_fiber() {
  threadIdx.x = static_cast<unsigned>(fibers.size());
  Fiber::Stack& stack = *fibers.emplace_back(std::make_unique<Fiber>())->stack;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = stack.data(), .ss_flags = 0, .ss_size = stack.size()};
  makecontext(&context, fiber_main, 0);
  if (_setjmp(scheduler) == 0) setcontext(&context);
}

// Runs a warp up to the next barrier, or to its end.
Stop run_warp(unsigned first) {
  for (;;) {
    threadIdx.x = first + in_order(0, lanes);
    switch_to(fibers[threadIdx.x]->place, scheduler);
    const Fiber& leader = *fibers[first];
    for (unsigned lane = 1; lane < lanes; ++lane) {
      const Fiber& fiber = *fibers[first + lane];
      require(fiber.stop == leader.stop && fiber.instruction == leader.instruction,
              "a whole warp reaches each shuffle, matrix instruction and barrier");
    }
    if (leader.stop != Stop::at_instruction) return leader.stop;
    leader.instruction(warp_operands);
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
  block_shared_bytes = shared_bytes;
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

void run_with_warp(WarpInstruction instruction, void* operands) {
  warp_operands[threadIdx.x % lanes] = operands;
  stop(Stop::at_instruction, instruction);
}

AsyncCopies& own_copies() { return fibers[threadIdx.x]->copies; }

bool is_shared_memory(const void* start, size_t bytes) {
  const uintptr_t offset = reinterpret_cast<uintptr_t>(start) - reinterpret_cast<uintptr_t>(shared_memory.data());
  return offset <= block_shared_bytes && bytes <= block_shared_bytes - offset;
}

}  // namespace hone::emulator

void* dynamic_shared_memory() { return hone::emulator::shared_memory.data(); }

// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's.
void __syncthreads() { hone::emulator::stop(hone::emulator::Stop::at_barrier); }
// NOLINTEND(bugprone-reserved-identifier)
