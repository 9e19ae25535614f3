#include "worker/trainer/optim/parameter_buffers.hpp"

#include <algorithm>

namespace hone::trainer {

ParameterBuffers::ParameterBuffers(Arena& arena, std::span<const Parameter> parameters, DType working_type, Team team)
    : team_(std::move(team)) {
  const int64_t size = total_size(parameters);
  int64_t owned = owns_all() ? size : 0;
  int64_t widest = 0;
  if (!owns_all()) {
    for (const Parameter& parameter : parameters)
      groups_.try_emplace(parameter.layer, Group{parameter.offset}).first->second.size += parameter.size();
    for (auto& [layer, group] : groups_) {
      group.share = team_.share_of(group.size, 4);  // Each starts on 16 bytes.
      group.owned_offset = std::exchange(owned, owned + group.share);
      widest = std::max(widest, group.share * team_.ranks);
    }
  }
  weights_ = arena.vector(DType::f32, owned);
  gradients_ = arena.vector(DType::f32, owned);
  working_ = owns_all() && working_type == DType::f32 ? weights_ : arena.vector(working_type, size);
  scratch_ = arena.vector(DType::f32, widest);
}

Tensor ParameterBuffers::gradient(const Parameter& first, int64_t size) const {
  return owns_all() ? gradients_.col_range(first.offset, size)
                    : scratch_.col_range(first.offset - groups_.at(first.layer).offset, size);
}

void ParameterBuffers::collect(Backend& backend, int64_t layer, const std::function<void()>& add) const {
  if (!groups_.contains(layer)) return add();
  // Each rank puts what its share has so far into the sum, so that no separate addition is needed.
  const Group& group = groups_.at(layer);
  backend.zero(whole(group));
  backend.run(Copy{group.share_in(gradients_), whole(group).col_range(team_.rank * group.share, group.share)});
  add();
  team_.run(ReduceScatter{whole(group), group.share_in(gradients_)});
}

void ParameterBuffers::sum_gradients() const {
  if (owns_all()) team_.run(AllReduce{gradients_});
}

Tensor ParameterBuffers::gathered(const Group& group, const Tensor& owned) const {
  team_.run(AllGather{group.share_in(owned), whole(group)});
  return scratch_.col_range(0, group.size);
}

void ParameterBuffers::refresh_working(Backend& backend) const {
  if (owns_all() && working_.dtype != weights_.dtype) backend.run(Copy{weights_, working_});
  for (const auto& [layer, group] : groups_)
    backend.run(Copy{gathered(group, weights_), working_.col_range(group.offset, group.size)});
}

void ParameterBuffers::upload(Backend& backend, std::span<const float> all, const Tensor& owned) const {
  assert(std::ssize(all) == working_.size());
  if (owns_all()) return backend.upload(all.data(), owned);
  for (const auto& [layer, group] : groups_) {
    const int64_t first = std::min(team_.rank * group.share, group.size);
    const int64_t count = std::min(group.share, group.size - first);
    if (count > 0) backend.upload(&all[group.offset + first], group.share_in(owned).col_range(0, count));
  }
}

std::vector<float> ParameterBuffers::download(Backend& backend, const Tensor& owned) const {
  std::vector<float> all(team_.leads() ? working_.size() : 0);
  if (owns_all() && team_.leads()) backend.download(owned, all.data());
  for (const auto& [layer, group] : groups_) {
    const Tensor values = gathered(group, owned);
    if (team_.leads()) backend.download(values, &all[group.offset]);
  }
  return all;
}

}  // namespace hone::trainer
