#include "worker/trainer/backend/cuda/attention_trial.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "common/error.hpp"
#include "common/hash.hpp"
#include "worker/trainer/backend/arena.hpp"
#include "worker/trainer/backend/cuda/sizes.hpp"
#include "worker/trainer/backend/cuda/status.hpp"

namespace hone::trainer::gpu {
namespace {

// Spans three tiles, so that sums are carried from one to the next.
constexpr int64_t long_row = 300;
// These follow the last row of every matrix, to show a kernel that writes there or lets what it reads there count.
constexpr int64_t guard_tokens = 128;
// Two correct kernels differ by about a tenth of this, through bf16's rounding.
constexpr double difference_max = 0.03;

// Named parts of the results, guard included.
using Results = std::vector<std::pair<std::string_view, std::vector<float>>>;

// The matrices of one attention call.
class Trial {
 public:
  Trial(Context& context, const Scratch& workspace, DType dtype, const AttentionShape& shape, int64_t tokens)
      : context_(context), workspace_(workspace), dtype_(dtype), shape_(shape), tokens_(tokens) {
    Arena measure;
    lay_out(measure);
    memory_ = context.allocate(measure.bytes(), "the check of cuDNN's attention");
    Arena arena(memory_.get());
    lay_out(arena);
    // Finite, as in a run: a kernel may load a whole tile and give what is not its own a weight of zero.
    fill(qkv_, qkv_.rows);
    fill(d_out_, d_out_.rows);
  }

  template <class Path>
  Results run(Path& path) {
    for (const Tensor& output : {out_, log_sums_, d_qkv_}) fill(output, 0);
    const AttentionForward forward{shape_, qkv_.top(tokens_), out_.top(tokens_), log_sums_.top(tokens_)};
    spoil_workspace();
    path.run(forward);
    spoil_workspace();
    path.run(AttentionBackward{forward, d_out_.top(tokens_), d_qkv_.top(tokens_)});
    const int64_t kv_width = shape_.kv_heads * shape_.head_size;
    return {{"outputs", read(out_)},
            {"softmax statistics", read(log_sums_)},
            {"query gradients", read(d_qkv_.col_range(0, out_width(shape_)))},
            {"key gradients", read(d_qkv_.col_range(key_column(shape_), kv_width))},
            {"value gradients", read(d_qkv_.col_range(value_column(shape_), kv_width))}};
  }

 private:
  // Others use that memory between any two calls.
  void spoil_workspace() const {
    if (workspace_.bytes() == 0) return;
    check(cudaMemsetAsync(workspace_.as<void>(), 0xff, workspace_.bytes(), context_.stream()), "checking attention");
  }

  void lay_out(Arena& arena) {
    const int64_t rows = tokens_ + guard_tokens;
    qkv_ = arena.matrix(dtype_, rows, qkv_width(shape_));
    d_qkv_ = arena.matrix(dtype_, rows, qkv_width(shape_));
    out_ = arena.matrix(dtype_, rows, out_width(shape_));
    d_out_ = arena.matrix(dtype_, rows, out_width(shape_));
    log_sums_ = arena.matrix(DType::f32, rows, shape_.heads);
    floats_ = arena.matrix(DType::f32, rows, qkv_width(shape_));
  }

  // Values between -2 and 2 in the first rows, and NaN in the rest.
  void fill(const Tensor& matrix, int64_t rows) {
    std::vector<float> values(matrix.size(), std::numeric_limits<float>::quiet_NaN());
    for (int64_t i = 0; i < rows * matrix.cols; ++i) {
      values[i] = static_cast<float>(mix(matrix.cols, i) % 4096) / 1024 - 2;
    }
    const Tensor floats = floats_.shaped(matrix.rows, matrix.cols);
    context_.upload(values.data(), floats.data, floats.bytes());
    enqueue(context_.stream(), Copy{.from = floats, .to = matrix});
  }

  std::vector<float> read(const Tensor& matrix) {
    const Tensor floats = floats_.shaped(matrix.rows, matrix.cols);
    enqueue(context_.stream(), Copy{.from = matrix, .to = floats});
    std::vector<float> values(matrix.size());
    context_.download(floats.data, values.data(), floats.bytes());
    return values;
  }

  Context& context_;
  const Scratch& workspace_;
  DType dtype_;
  AttentionShape shape_;
  int64_t tokens_;
  Buffer memory_;
  Tensor qkv_;
  Tensor d_qkv_;
  Tensor out_;
  Tensor d_out_;
  Tensor log_sums_;
  Tensor floats_;  // What passes to and from the host.
};

// Relative to what is expected; NaN when only one of the two has a NaN somewhere.
double difference(std::span<const float> got, std::span<const float> expected) {
  double error = 0;
  double norm = std::numeric_limits<double>::min();
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::isnan(got[i]) && std::isnan(expected[i])) continue;
    error += std::pow(double{got[i]} - expected[i], 2);
    norm += std::pow(double{expected[i]}, 2);
  }
  return std::sqrt(error / norm);
}

void require_same(const Results& got, const Results& expected) {
  for (size_t part = 0; part < got.size(); ++part) {
    const double error = difference(got[part].second, expected[part].second);
    if (error <= difference_max) continue;
    const std::string how = std::isnan(error)
                                ? "have NaN in other places than those of the plain path"
                                : fmt::format("differ from those of the plain path by {:.0f}%", 100 * error);
    throw Error(FailureClass::unsupported_hardware, fmt::format("cuDNN's {} {}", got[part].first, how));
  }
}

}  // namespace

void verify_cudnn(Context& context, const Scratch& workspace, CudnnAttention& cudnn, PlainAttention& plain) {
  // Rows on both sides of a tile's edge; each fits the smallest plan.
  const std::array lengths{37, static_cast<int32_t>(std::min(long_row, cudnn.sizes().front().length - 1)), 1, 64, 65};
  Trial trial(context, workspace, cudnn.dtype(), cudnn.shape(), std::accumulate(lengths.begin(), lengths.end(), 0));
  plain.set_rows(lengths);
  const Results expected = trial.run(plain);
  for (size_t plan = 0; plan < cudnn.sizes().size(); ++plan) {
    std::vector<RowGroup> groups = group_rows(lengths, cudnn.sizes().subspan(plan, 1)).value();
    for (RowGroup& group : groups) group.plan = plan;
    cudnn.set_groups(std::move(groups));
    require_same(trial.run(cudnn), expected);
  }
}

}  // namespace hone::trainer::gpu
