#include "worker/trainer/backend/cuda/graphs.hpp"

#include <spdlog/spdlog.h>

#include "common/activity.hpp"
#include "worker/trainer/backend/cuda/status.hpp"

namespace hone::trainer::gpu {
namespace {

// Each holds some of the GPU's memory. The shapes that come early are the ones that come often.
constexpr size_t graphs_max = 32;
constexpr size_t keys_seen_max = 1024;

}  // namespace

Graphs::Graph Graphs::capture(const std::function<void()>& body) const {
  constexpr std::string_view doing = "capturing a pass";
  check(cudaStreamBeginCapture(context_.stream(), cudaStreamCaptureModeThreadLocal), doing);
  std::exception_ptr failure;
  try {
    body();
  } catch (...) {
    failure = std::current_exception();
  }
  cudaGraph_t captured = nullptr;
  const cudaError_t status = cudaStreamEndCapture(context_.stream(), &captured);
  const Owned<cudaGraph_t, cudaGraphDestroy> owner(captured);
  if (failure) std::rethrow_exception(failure);
  check(status, doing);
  cudaGraphExec_t graph = nullptr;
  check(cudaGraphInstantiateWithFlags(&graph, captured, 0), doing);
  return Graph(graph);
}

void Graphs::run(const Key& key, const std::function<void()>& body) {
  if (seen_.size() == keys_seen_max) seen_.clear();
  if (works_ && !graphs_.contains(key) && graphs_.size() < graphs_max && !seen_.insert(key).second) {
    try {
      graphs_.emplace(key, capture(body));
    } catch (const Error& error) {
      // Nothing has run. If the fault is the GPU's and not the capture's, it comes again below.
      static_cast<void>(cudaGetLastError());
      spdlog::warn("Passes are not replayed as graphs, which is slower: {}", error.cause());
      works_ = false;
    }
  }
  const auto found = graphs_.find(key);
  if (found == graphs_.end()) return body();
  check(cudaGraphLaunch(found->second.get(), context_.stream()), "replaying a pass");
  // The host is then far ahead, so only the GPU can tell a long step from a hang.
  check(cudaLaunchHostFunc(context_.stream(), [](void*) { note_activity(); }, nullptr), "replaying a pass");
}

}  // namespace hone::trainer::gpu
