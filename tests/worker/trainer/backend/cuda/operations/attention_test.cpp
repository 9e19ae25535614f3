#include <algorithm>
#include <cmath>
#include <numeric>

#include "proto/hardware/catalog.hpp"
#include "tests/worker/trainer/backend/cuda/operations/comparison.hpp"
#include "worker/trainer/backend/cuda/sizes.hpp"

namespace hone::trainer::testing {

void attend(Bench& bench, const AttentionShape& shape, std::span<const int32_t> lengths) {
  const int64_t tokens = std::accumulate(lengths.begin(), lengths.end(), 0);
  bench.contiguous_only();
  const AttentionForward forward{.shape = shape,
                                 .qkv = bench.random(tokens, qkv_width(shape)),
                                 .out = bench.blank(tokens, out_width(shape)),
                                 .log_sums = bench.blank(DType::f32, tokens, shape.heads)};
  bench.backend().set_rows(lengths);
  bench.backend().run(forward);
  bench.backend().run(AttentionBackward{.forward = forward,
                                        .d_out = bench.random(tokens, out_width(shape)),
                                        .d_qkv = bench.blank(tokens, qkv_width(shape))});
}

namespace {

AttentionShape attention_shape(int64_t heads, int64_t kv_heads, int64_t head_size, int64_t window = 0) {
  return {heads, kv_heads, head_size, window, 1 / std::sqrt(static_cast<float>(head_size))};
}

// On the path that the back end chooses, and on the plain one.
void check_attention(const AttentionShape& shape, const std::vector<int32_t>& lengths,
                     Rigour rigour = attention_rigour) {
  for (const char* path : {"auto", "plain"}) {
    const hone::testing::ScopedVariable variable("HONE_CUDA_ATTENTION", path);
    Comparison comparison;
    comparison.prepare({.dtype = rigour.only.value_or(DType::bf16),
                        .attention = {shape},
                        .tokens_max = std::accumulate(lengths.begin(), lengths.end(), 0),
                        .rows_max = std::ssize(lengths),
                        .row_length_max = std::ranges::max(lengths)});
    const std::string chosen = comparison.gpu().identity().at("attention");
    CAPTURE(chosen);
    comparison.check([&](Bench& bench) { attend(bench, shape, lengths); }, rigour);
    if (chosen == "plain") break;
  }
}

TEST_CASE("attention with heads of many sizes") {
  for (const int64_t head_size : {6, 16, 64, 80, 128, 256}) {
    CAPTURE(head_size);
    check_attention(attention_shape(1, 1, head_size), {70, 1, 20});
  }
}

TEST_CASE("attention with grouped heads, over rows on both sides of a tile") {
  check_attention(attention_shape(6, 2, 16), {31, 32, 33, 1, 1, 63, 64, 65, 2});
}

TEST_CASE("attention in fp16, on both paths") {
  Rigour rigour = attention_rigour;
  rigour.only = DType::f16;
  check_attention(attention_shape(4, 2, 64), {70, 1, 20}, rigour);
}

TEST_CASE("attention within each older card's shared memory") {
  for (const char* card : {"P100", "T4", "A10"}) {
    if (std::stod(first_gpu().capability) < std::stod(std::string(find_card(card).capability))) continue;
    const hone::testing::ScopedVariable like("HONE_GPU_LIKE", card);
    for (const int64_t head_size : {64, 200}) check_attention(attention_shape(1, 1, head_size), {70, 9});
  }
}

TEST_CASE("attention within a window") {
  for (const int64_t window : {1, 2, 32, 65, 1000}) {
    CAPTURE(window);
    check_attention(attention_shape(2, 1, 16, window), {150, 3, 66});
  }
}

TEST_CASE("attention over one token, and over a long row") {
  check_attention(attention_shape(2, 2, 16), {1});
  check_attention(attention_shape(1, 1, 16), {5, 600});
}

TEST_CASE("attention over more rows than one cuDNN call takes") {
  std::vector<int32_t> lengths(70);
  for (int i = 0; int32_t& length : lengths) length = 1 + i++ % 3;
  check_attention(attention_shape(3, 1, 16), lengths);
}

TEST_CASE("attention on misaligned matrices") {
  Rigour rigour = attention_rigour;
  rigour.every_placement = true;
  check_attention(attention_shape(2, 1, 16), {9, 30}, rigour);
}

TEST_CASE("attention alternates between shapes, and follows each set of rows") {
  const std::vector shapes{attention_shape(2, 1, 16), attention_shape(2, 1, 16, 8)};
  Comparison comparison;
  comparison.prepare({.attention = shapes, .tokens_max = 100, .rows_max = 3, .row_length_max = 60});
  comparison.check(
      [&](Bench& bench) {
        for (const auto& lengths : {std::vector{20, 30, 50}, {60}, {40, 5}}) {
          for (const AttentionShape& shape : shapes) attend(bench, shape, lengths);
        }
      },
      attention_rigour);
}

TEST_CASE("attention with ALiBi or over whole rows takes the plain path") {
  for (const auto& traits : {std::pair{false, 8.0F}, {true, 0}, {true, 8}}) {
    AttentionShape shape = attention_shape(3, 1, 16);
    std::tie(shape.bidirectional, shape.alibi_max) = traits;
    CAPTURE(shape.bidirectional);
    CAPTURE(shape.alibi_max);
    Comparison comparison;
    comparison.prepare({.attention = {shape}, .tokens_max = 104, .rows_max = 3, .row_length_max = 70});
    CHECK(comparison.gpu().identity().at("attention") == "plain");
    CHECK(comparison.gpu().attention_setback().has_value());
    comparison.check([&](Bench& bench) { attend(bench, shape, std::array{70, 1, 33}); }, attention_rigour);
  }
}

TEST_CASE("cached attention, over more keys and columns than a block takes at once") {
  AttentionShape with_alibi = attention_shape(3, 1, 6);
  with_alibi.alibi_max = 8;
  Comparison comparison;
  for (const AttentionShape& shape :
       {with_alibi, attention_shape(4, 2, 16), attention_shape(1, 1, 136), attention_shape(2, 1, 8, 130)}) {
    CAPTURE(shape.head_size);
    comparison.check(
        [&](Bench& bench) {
          bench.backend().run(CachedAttention{
              shape, bench.random(3, out_width(shape)), bench.random(170, 2 * shape.kv_heads * shape.head_size),
              bench.integers(std::array{0, 9, 9}), bench.integers(std::array{0, 127, 160}),
              bench.blank(3, out_width(shape))});
        },
        {.f32 = 1e-4, .every_placement = shape.head_size == 16});
  }
}

TEST_CASE("cuDNN serves usual shapes on capability 9") {
  if (!first_gpu().capability.starts_with("9.")) {
    hone::testing::report_skip("the choice of cuDNN, which is only certain on capability 9");
    return;
  }
  Comparison comparison;
  comparison.prepare(
      {.attention = {attention_shape(2, 1, 64)}, .tokens_max = 8192, .rows_max = 8, .row_length_max = 1024});
  CHECK(comparison.gpu().identity().at("attention") == "cudnn 8x1024");
}

}  // namespace
}  // namespace hone::trainer::testing
