#pragma once

#include <array>
#include <functional>
#include <map>
#include <vector>

#include "worker/trainer/backend/cuda/context.hpp"

namespace hone::trainer::gpu {

// Replays a pass as one CUDA graph, which spares the host a launch for each of its thousand kernels.
class Graphs {
 public:
  using Key = std::vector<int64_t>;  // All that the work depends on, apart from what is in device memory.

  explicit Graphs(Context& context) : context_(context) {}

  // The first time, `body` just runs, so libraries set themselves up outside a capture. The second time it is captured.
  void run(const Key& key, const std::function<void()>& body);

 private:
  using Graph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

  struct Shape {
    int64_t uses = 0;
    Graph graph;  // Null unless the pass has been captured.
  };

  Graph capture(const std::function<void()>& body) const;
  bool make_room_for(const Shape& shape);
  void launch(const Graph& graph);

  Context& context_;
  std::map<Key, Shape> shapes_;
  size_t graphs_ = 0;
  bool works_ = true;
  std::array<Owned<cudaEvent_t, cudaEventDestroy>, 2> replay_ends_;
  size_t replays_ = 0;
};

}  // namespace hone::trainer::gpu
