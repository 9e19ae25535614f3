#pragma once

// Runs the same calls on the CUDA and the CPU back end, and compares all the memory that they could have touched.

#include <functional>
#include <memory>
#include <random>
#include <span>
#include <vector>

#include "tests/support/support.hpp"
#include "worker/trainer/backend/backend.hpp"

namespace hone::trainer::testing {

// The first GPU. With none, this prints why and ends the program as skipped.
Device first_gpu();

// Where a scenario's tensors lie.
struct Placement {
  static constexpr int none = -1;
  static constexpr int all = -2;

  bool strided = false;   // Matrices are column ranges of wider ones.
  int misaligned = none;  // The number of the tensor that lies off every vector's boundary.
};

// What a scenario builds on: one back end, and tensors with the same values each time and NaN all around them.
class Bench {
 public:
  Bench(Backend& backend, std::span<std::byte> memory, DType dtype, bool f32_only, Placement placement);

  Backend& backend() const { return backend_; }
  // The activation type under test. On the CPU, tensors of any such type hold f32.
  DType dtype() const { return dtype_; }

  // Normally distributed values that bf16 holds exactly.
  Tensor random(int64_t rows, int64_t cols, float spread = 1) { return random(dtype_, rows, cols, spread); }
  Tensor random(DType dtype, int64_t rows, int64_t cols, float spread = 1);
  // All NaN, for an output.
  Tensor blank(int64_t rows, int64_t cols) { return blank(dtype_, rows, cols); }
  Tensor blank(DType dtype, int64_t rows, int64_t cols);
  Tensor filled(DType dtype, int64_t rows, int64_t cols, const std::function<float(int64_t row, int64_t col)>& value);
  // All zero.
  Quantized quantized(DType format, int64_t rows, int64_t cols);
  Tensor integers(std::span<const int32_t> values);
  // Makes the tensors that follow contiguous, whatever the placement.
  void contiguous_only() { contiguous_ = true; }
  // Leaves a tensor's contents out of the comparison.
  void ignore(const Tensor& tensor);

  // Each tensor and its surroundings, as f32.
  std::vector<std::vector<float>> results();

 private:
  struct Plot {
    Tensor whole;
    Tensor view;
    bool ignored = false;
  };

  const Plot& place(DType dtype, int64_t rows, int64_t cols, bool keep_type = false);

  Backend& backend_;
  std::span<std::byte> memory_;
  size_t used_ = 0;
  DType dtype_;
  bool f32_only_;
  Placement placement_;
  bool contiguous_ = false;
  std::vector<Plot> plots_;
  std::mt19937 generator_{1};
};

struct Rigour {
  // The error allowed, as a share of an element's size plus its tensor's typical size. For 16 bits, one rounding.
  double f32 = 1e-5;
  double bf16 = 4e-3;
  bool every_placement = true;  // Large cases take only the aligned, strided one.
  std::optional<DType> only;
};

class Comparison {
 public:
  Comparison();

  Backend& gpu() const { return *gpu_; }
  // For the GPU's best type, unless the workload has another of 16 bits.
  void prepare(Workload workload);
  // In each type and placement, the GPU must agree with the CPU, and then with itself bit for bit.
  void check(const std::function<void(Bench&)>& scenario, Rigour rigour = {});

 private:
  // Returns the number of tensors in the scenario.
  int check_placed(const std::function<void(Bench&)>& scenario, DType dtype, Placement placement, double tolerance);

  std::vector<DType> dtypes_;
  std::unique_ptr<Backend> gpu_;
  std::unique_ptr<Backend> cpu_;
  std::span<std::byte> gpu_memory_;
  std::span<std::byte> cpu_memory_;
};

// Attention forward and backward over rows of these lengths.
void attend(Bench& bench, const AttentionShape& shape, std::span<const int32_t> lengths);
// Its bf16 result passes through several roundings.
inline constexpr Rigour attention_rigour{.f32 = 1e-4, .bf16 = 5e-2, .every_placement = false};

// A product with every option, small enough to run in every placement.
void multiply(Bench& bench, bool transpose_a, bool transpose_b);

}  // namespace hone::trainer::testing
