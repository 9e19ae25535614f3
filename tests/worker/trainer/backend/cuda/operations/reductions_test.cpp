#include <array>
#include <limits>

#include "tests/worker/trainer/backend/cuda/operations/comparison.hpp"

namespace hone::trainer::testing {
namespace {

// Teams of one thread, of part of a warp, of a warp, of several, and of a block that takes many turns.
void for_each_norm(const std::function<void(Bench&, const Norm&, int64_t cols)>& scenario) {
  Comparison comparison;
  for (const auto& sizes : {std::pair{7, 1}, {8, 3}, {31, 2}, {32, 5}, {33, 1}, {512, 1}, {520, 2}, {4104, 1}}) {
    for (const bool centered : {false, true}) {
      CAPTURE(sizes.first);
      CAPTURE(centered);
      comparison.check([&](Bench& bench) {
        Norm norm{.centered = centered, .epsilon = 0.01F, .weight = bench.random(DType::f32, 1, sizes.first)};
        if (centered) norm.bias = bench.random(DType::f32, 1, sizes.first);
        scenario(bench, norm, int64_t{sizes.first} * sizes.second);
      });
    }
  }
}

TEST_CASE("norms, forward, also in place") {
  for_each_norm([](Bench& bench, const Norm& norm, int64_t cols) {
    const Tensor x = bench.random(3, cols);
    bench.backend().run(NormForward{norm, x, bench.blank(3, cols)});
    bench.backend().run(NormForward{norm, x, x});
  });
}

TEST_CASE("norms, backward: overwriting, adding and in place") {
  for_each_norm([](Bench& bench, const Norm& norm, int64_t cols) {
    const Tensor x = bench.random(3, cols);
    const Tensor dy = bench.random(3, cols);
    bench.backend().run(NormBackward{norm, x, dy, bench.blank(3, cols)});
    bench.backend().run(NormBackward{norm, x, dy, bench.random(3, cols), true});
    bench.backend().run(NormBackward{norm, x, dy, dy});
    const Tensor gradient = bench.random(3, cols);
    bench.backend().run(NormBackward{norm, x, gradient, bench.random(3, cols), true, gradient});
  });
}

TEST_CASE("norms over many rows, whose mean is far from zero") {
  Comparison().check(
      [](Bench& bench) {
        const Norm norm{.centered = true, .epsilon = 1e-5F, .weight = bench.random(DType::f32, 1, 64)};
        const Tensor x = bench.filled(bench.dtype(), 131, 128, [](int64_t row, int64_t col) {
          return static_cast<float>(200 + (row + col * col) % 11);
        });
        bench.backend().run(NormForward{norm, x, bench.blank(131, 128)});
        bench.backend().run(NormBackward{norm, x, bench.random(131, 128), bench.blank(131, 128)});
      },
      {.f32 = 1e-4});
}

TEST_CASE("cross entropy, with and without its gradient") {
  Comparison comparison;
  for (const int32_t vocabulary : {2, 7, 8, 31, 32, 33, 257, 2056, 50257}) {
    CAPTURE(vocabulary);
    comparison.check(
        [&](Bench& bench) {
          const Tensor targets = bench.integers(std::array{0, vocabulary - 1, vocabulary / 2});
          bench.backend().run(
              CrossEntropy{bench.random(3, vocabulary, 3), targets, bench.blank(DType::f32, 1, 3), 0.25F});
          const Tensor spent = bench.random(3, vocabulary, 3);
          bench.backend().run(CrossEntropy{spent, targets, bench.blank(DType::f32, 1, 3), 0});
          bench.ignore(spent);
        },
        {.every_placement = vocabulary < 3000});
  }
}

TEST_CASE("cross entropy survives huge logits, and passes NaN on") {
  Comparison().check(
      [](Bench& bench) {
        const Tensor logits = bench.filled(bench.dtype(), 3, 70, [](int64_t row, int64_t col) {
          if (row == 2 && col == 9) return std::numeric_limits<float>::quiet_NaN();
          return static_cast<float>((row == 0 ? 200 : -250) + col % 5);
        });
        const Tensor targets = bench.integers(std::array{1, 69, 0});
        bench.backend().run(CrossEntropy{logits, targets, bench.blank(DType::f32, 1, 3), 1});
      },
      {.f32 = 1e-4});
}

TEST_CASE("sums add to their total") {
  Comparison comparison;
  // The last is more than the most blocks take at their usual share.
  for (const int64_t count : {0, 1, 255, 256, 257, 4097, 4'300'000}) {
    CAPTURE(count);
    comparison.check(
        [&](Bench& bench) {
          const Tensor values =
              bench.filled(DType::f32, 1, count, [](int64_t, int64_t i) { return static_cast<float>(i % 7 - 2); });
          bench.ignore(values);
          for (const bool squares : {false, true}) {
            bench.backend().run(Sum{values, squares, bench.random(DType::f32, 1, 1)});
          }
        },
        {.bf16 = 1e-5, .every_placement = count < 5000});
  }
}

}  // namespace
}  // namespace hone::trainer::testing
