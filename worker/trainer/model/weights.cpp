#include "worker/trainer/model/weights.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "worker/trainer/backend/quantization.hpp"

namespace hone::trainer {

// Gives each weight its memory and notes which published tensor fills it.
class Weights::Builder {
 public:
  Builder(Arena& arena, const ModelConfig& config, const WeightFormat& format, std::vector<WeightSlot>& slots)
      : arena_(arena), config_(config), format_(format), slots_(slots) {}

  Tensor table(const std::string& name, int64_t rows) {
    return slots_.emplace_back(name + ".weight", arena_.matrix(format_.dtype, rows, config_.hidden)).tensor;
  }

  Norm norm(const std::string& name, int64_t width) {
    Norm made{.centered = config_.family->layer_norm, .epsilon = config_.epsilon};
    made.weight = slots_.emplace_back(name + ".weight", arena_.vector(DType::f32, width), true).tensor;
    if (made.centered) made.bias = slots_.emplace_back(name + ".bias", arena_.vector(DType::f32, width), true).tensor;
    return made;
  }

  LayerWeights layer(int64_t index) {
    const TensorNames& names = *config_.family->names;
    LayerWeights made{.attention_norm = norm(config_.layer_name(index, names.attention_norm), config_.hidden),
                      .mlp_norm = norm(config_.layer_name(index, names.mlp_norm), config_.hidden)};
    if (config_.family->qk_norm) {
      made.query_norm = norm(config_.layer_name(index, names.query_norm), config_.head_size());
      made.key_norm = norm(config_.layer_name(index, names.key_norm), config_.head_size());
    }
    for (const Projection projection : projections) made.linear[projection] = linear(index, projection);
    return made;
  }

 private:
  FrozenLinear matrix(int64_t outputs, int64_t inputs) {
    if (format_.codes) {
      return {.weight = format_.dequantized.shaped(outputs, inputs),
              .quantized = lay_out_quantized(arena_, *format_.codes, outputs, inputs)};
    }
    const Tensor whole = arena_.matrix(format_.dtype, outputs + format_.spare, inputs + format_.spare);
    return {.weight = whole.top(outputs).col_range(0, inputs), .widened = format_.spare > 0 ? whole : Tensor()};
  }

  FrozenLinear linear(int64_t index, Projection projection) {
    FrozenLinear made = matrix(config_.outputs(projection), config_.inputs(projection));
    if (config_.biased[projection]) made.bias = arena_.vector(format_.dtype, config_.outputs(projection));
    for (const auto& [name, first, outputs] : config_.modules(index, projection)) {
      slots_.push_back({name + ".weight", made.weight.row_range(first, outputs), false, config_.family->transposed});
      if (!made.bias.empty()) slots_.push_back({name + ".bias", made.bias.col_range(first, outputs), true});
    }
    if (format_.codes) slots_.back().then.emplace_back(Quantize{made.weight, made.quantized});
    return made;
  }

  Arena& arena_;
  const ModelConfig& config_;
  const WeightFormat& format_;
  std::vector<WeightSlot>& slots_;
};

Weights::Weights(Arena& arena, const ModelConfig& config, const WeightFormat& format, Team team)
    : team_(std::move(team)) {
  const TensorNames& names = *config.family->names;
  const auto rooted = [&](std::string_view name) { return fmt::format("{}{}", names.root, name); };
  Builder build(arena, config, format, slots_);
  embedding_ = build.table(rooted(names.embedding), config.vocabulary);
  if (!names.positions.empty()) positions_ = build.table(rooted(names.positions), config.context);
  if (team_.splits_weights()) lay_out_shares(arena, config, format);
  for (int64_t layer = std::ssize(layers_); layer < config.layers(); ++layer) layers_.push_back(build.layer(layer));
  final_norm_ = build.norm(rooted(names.final_norm), config.hidden);
  head_ = config.tied_head ? embedding_ : build.table(std::string(names.head), config.vocabulary);
  for (WeightSlot& slot : slots_) {
    if (slot.held.rows == 0) slot.held = slot.tensor;
  }
}

void Weights::lay_out_shares(Arena& arena, const ModelConfig& config, const WeightFormat& format) {
  assert(format.spare == 0);
  constexpr int64_t word = size_of(DType::f32);
  Arena measured;
  std::vector<WeightSlot> unused;
  Builder(measured, config, format, unused).layer(0);
  const int64_t share_bytes = team_.share_of(static_cast<int64_t>(measured.bytes()), 256);
  for (Buffer& buffer : buffers_) buffer.block = arena.vector(DType::f32, team_.ranks * share_bytes / word);

  for (int64_t layer = 0; layer < config.layers(); ++layer) {
    const Tensor share = shares_.emplace_back(arena.vector(DType::f32, share_bytes / word));
    auto* block = static_cast<std::byte*>(buffers_.at(layer % 2).block.data);
    Arena inside(block);
    const size_t first_slot = slots_.size();
    layers_.push_back(Builder(inside, config, format, slots_).layer(layer));
    if (block == nullptr) continue;
    if (format.codes) {  // A scale needs values that other ranks hold, so each builds the whole layer once.
      const Tensor& whole = buffers_.at(layer % 2).block;
      slots_.back().then.emplace_back(Copy{whole.col_range(team_.rank * share.cols, share.cols), share});
      continue;
    }
    for (WeightSlot& slot : std::span(slots_).subspan(first_slot)) {
      // In bytes from the start of this rank's share.
      const int64_t size = size_of(slot.tensor.dtype);
      const int64_t start = static_cast<std::byte*>(slot.tensor.data) - block - team_.rank * share_bytes;
      const int64_t from = std::clamp<int64_t>(start, 0, share_bytes);
      const int64_t count = (std::clamp<int64_t>(start + slot.tensor.size() * size, 0, share_bytes) - from) / size;
      slot.first_held = (from - start) / size;
      slot.held = {static_cast<std::byte*>(share.data) + from, slot.tensor.dtype, 1, count, count};
    }
  }
}

Weights::Buffer& Weights::gather(int64_t layer) {
  Buffer& buffer = buffers_.at(layer % 2);
  if (std::exchange(buffer.layer, layer) != layer)
    buffer.ticket = team_.collectives->start(AllGather{shares_.at(layer), buffer.block});
  return buffer;
}

const LayerWeights& Weights::borrow(int64_t layer, int64_t next) {
  if (!shares_.empty()) {
    assert((layer - next) % 2 != 0);
    team_.collectives->finish(gather(layer).ticket);
    if (next >= 0 && next < std::ssize(shares_)) gather(next);
  }
  return layers_.at(layer);
}

int64_t Weights::parameter_count() const {
  int64_t count = 0;
  for (const WeightSlot& slot : slots_) count += slot.tensor.size();
  return count;
}

}  // namespace hone::trainer
