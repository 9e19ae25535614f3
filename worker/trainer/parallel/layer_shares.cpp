#include "worker/trainer/parallel/layer_shares.hpp"

#include <utility>

namespace hone::trainer {

LayerShares::LayerShares(Arena& arena, Team team, int64_t layers, int64_t share_bytes) : team_(std::move(team)) {
  const int64_t words = share_bytes / size_of(DType::f32);
  for (Buffer& buffer : buffers_) buffer.block = arena.vector(DType::f32, team_.ranks * words);
  for (int64_t layer = 0; layer < layers; ++layer) shares_.push_back(arena.vector(DType::f32, words));
}

LayerShares::Buffer& LayerShares::gather(int64_t layer) {
  Buffer& buffer = buffers_.at(layer % 2);
  if (std::exchange(buffer.layer, layer) != layer)
    buffer.ticket = team_.collectives->start(AllGather{shares_.at(layer), buffer.block});
  return buffer;
}

void LayerShares::borrow(int64_t layer, int64_t next) {
  if (empty()) return;
  assert((layer - next) % 2 != 0);
  team_.collectives->finish(gather(layer).ticket);
  if (next >= 0 && next < std::ssize(shares_)) gather(next);
}

void LayerShares::forget() {
  for (Buffer& buffer : buffers_) {
    if (std::exchange(buffer.layer, -1) >= 0) team_.collectives->finish(buffer.ticket);
  }
}

}  // namespace hone::trainer
