#pragma once

// Most operations have only f32 kernels. So a bf16 row is widened into the core's cache, given to the same kernel as an
// f32 row, and rounded once on its way back.

#include <array>

#include "worker/trainer/backend/cpu/row_kernels.hpp"

namespace hone::trainer::cpu {

inline constexpr int64_t line_floats = 16;

// A vector of these is an array of floats in which no vector load spans two cache lines.
struct alignas(64) CacheLine {
  std::array<float, line_floats> values;
};

enum class Access { read, write, update };

// One row of an f32 or bf16 matrix, as floats. An f32 row is used in place. A bf16 row is copied, and unless it is
// only read, stored back when this object ends. Objects of one thread must end in the reverse order of their making.
class FloatRow {
 public:
  FloatRow(const Tensor& matrix, int64_t row, Access access = Access::read) {
    if (matrix.empty()) return;
    if (matrix.dtype == DType::f32) {
      data_ = matrix.row<float>(row);
    } else {
      borrow(matrix, row, access);
    }
  }
  FloatRow(const FloatRow&) = delete;
  FloatRow& operator=(const FloatRow&) = delete;
  ~FloatRow() {
    if (borrowed_ > 0) give_back();
  }

  // Null for an empty matrix, which is an optional operand that was left out.
  float* data() const { return data_; }

 private:
  void borrow(const Tensor& matrix, int64_t row, Access access);
  void give_back();

  float* data_ = nullptr;
  int64_t borrowed_ = 0;  // The floats taken from the thread's buffers.
  uint16_t* store_to_ = nullptr;
};

// For a result that is either added to or overwritten.
constexpr Access update_if(bool accumulates) { return accumulates ? Access::update : Access::write; }

// Between rows of the same width, rounding to nearest even if their types differ.
void copy_row(const Tensor& from, int64_t from_row, const Tensor& to, int64_t to_row);

}  // namespace hone::trainer::cpu
