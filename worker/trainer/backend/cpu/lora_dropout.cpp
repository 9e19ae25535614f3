#include "worker/trainer/backend/cpu/lora_dropout.hpp"

#include "worker/trainer/backend/cpu/parallel.hpp"
#include "worker/trainer/backend/dropout.hpp"
#include "worker/trainer/tensors/half.hpp"

namespace hone::trainer::cpu {
namespace {

double element_of(const Tensor& matrix, int64_t row, int64_t col) {
  return matrix.dtype == DType::bf16 ? from_bf16(matrix.row<uint16_t>(row)[col]) : matrix.row<float>(row)[col];
}

void set_element(const Tensor& matrix, int64_t row, int64_t col, double value) {
  if (matrix.dtype == DType::bf16) {
    matrix.row<uint16_t>(row)[col] = to_bf16(static_cast<float>(value));
  } else {
    matrix.row<float>(row)[col] = static_cast<float>(value);
  }
}

// Returns the value as dropout leaves it at that place of the module's input.
double after_dropout(const LoraMasks& masks, int64_t module, int64_t token, int64_t col, double value) {
  const uint32_t key = dropout_row_key(masks.token_keys.row<int32_t>(0)[token], masks.sites[module]);
  return dropout_keeps(key, static_cast<uint32_t>(col), dropout_threshold(masks.rate)) ? value / (1 - masks.rate) : 0;
}

}  // namespace

void multiply_masked(const LoraDropoutForward& op) {
  const int64_t module_rank = op.a.rows / op.masks.modules;
  parallel_rows(op.x.rows, op.a.size(), [&](int64_t token) {
    for (int64_t rank = 0; rank < op.a.rows; ++rank) {
      double sum = 0;
      for (int64_t col = 0; col < op.x.cols; ++col) {
        const double x = after_dropout(op.masks, rank / module_rank, token, col, element_of(op.x, token, col));
        sum += x * element_of(op.a, rank, col);
      }
      set_element(op.h, token, rank, op.alpha * sum);
    }
  });
}

void multiply_masked(const LoraDropoutInputGradient& op) {
  const int64_t module_rank = op.a.rows / op.masks.modules;
  parallel_rows(op.dx.rows, op.a.size(), [&](int64_t token) {
    for (int64_t col = 0; col < op.dx.cols; ++col) {
      double total = op.accumulate ? element_of(op.dx, token, col) : 0;
      for (int64_t module = 0; module < op.masks.modules; ++module) {
        double sum = 0;
        for (int64_t rank = module * module_rank; rank < (module + 1) * module_rank; ++rank)
          sum += element_of(op.d_h, token, rank) * element_of(op.a, rank, col);
        total += after_dropout(op.masks, module, token, col, sum);
      }
      set_element(op.dx, token, col, total);
    }
  });
}

void multiply_masked(const LoraDropoutWeightGradient& op) {
  const int64_t module_rank = op.d_a.rows / op.masks.modules;
  parallel_rows(op.d_a.rows, op.x.size(), [&](int64_t rank) {
    for (int64_t col = 0; col < op.x.cols; ++col) {
      double sum = element_of(op.d_a, rank, col);
      for (int64_t token = 0; token < op.x.rows; ++token) {
        const double x = after_dropout(op.masks, rank / module_rank, token, col, element_of(op.x, token, col));
        sum += element_of(op.d_h, token, rank) * x;
      }
      set_element(op.d_a, rank, col, sum);
    }
  });
}

}  // namespace hone::trainer::cpu
