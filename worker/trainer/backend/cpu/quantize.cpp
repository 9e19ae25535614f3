#include "worker/trainer/backend/cpu/quantize.hpp"

#include <algorithm>

#include "worker/trainer/backend/cpu/parallel.hpp"
#include "worker/trainer/backend/quantization.hpp"

namespace hone::trainer::cpu {
namespace {

void quantize_to_fp8(const Quantize& op) {
  const Tensor& codes = op.to.codes;
  float largest = 0;
  for (int64_t row = 0; row < op.from.rows; ++row) {
    for (const float value : std::span(op.from.row<float>(row), op.from.cols))
      largest = std::max(largest, std::abs(value));
  }
  const float scale = *op.to.scales.row<float>(0) = fp8_scale(codes.dtype, largest);
  parallel_rows(codes.rows, codes.cols, [&](int64_t row) {
    std::transform(op.from.row<float>(row), op.from.row<float>(row) + codes.cols, codes.row<uint8_t>(row),
                   [&, inverse = 1 / scale](float value) { return fp8_code(codes.dtype, value * inverse); });
  });
}

// What each byte stands for, before its scale. NF4's second value follows its first.
std::array<std::array<float, 2>, 256> byte_values(DType format) {
  std::array<std::array<float, 2>, 256> values{};
  for (size_t byte = 0; byte < values.size(); ++byte) {
    const std::array<uint8_t, 2> codes{static_cast<uint8_t>(byte)};
    values[byte] = {decode(format, codes.data(), 0), decode(format, codes.data(), 1)};
  }
  return values;
}

}  // namespace

void quantize(const Quantize& op) {
  const DType format = op.to.codes.dtype;
  if (is_fp8(format)) return quantize_to_fp8(op);
  parallel_rows(op.from.rows, op.from.cols, [&](int64_t row) {
    for (int64_t block = 0; block < op.to.scales.cols; ++block) {
      const int64_t first = block * block_values;
      ValueBlock values{};
      std::copy_n(op.from.row<float>(row) + first, std::min<int64_t>(block_values, op.from.cols - first),
                  values.begin());
      op.to.scales.row<uint16_t>(row)[block] =
          encode_block(format, values, op.to.codes.row<uint8_t>(row) + block * block_bytes(format));
    }
  });
}

void dequantize(const Dequantize& op) {
  const DType format = op.from.codes.dtype;
  const auto table = byte_values(format);
  const int shift = format == DType::nf4_pair ? 1 : 0;
  parallel_rows(op.to.rows, op.to.cols, [&](int64_t row) {
    const uint8_t* const codes = op.from.codes.row<uint8_t>(row);
    auto* const to = op.to.row<float>(row);
    for (int64_t first = 0; first < op.to.cols; first += block_values) {
      const float scale = scale_at(op.from, row, first);
      const int64_t end = std::min(first + block_values, op.to.cols);
      for (int64_t col = first; col < end; ++col) to[col] = table[codes[col >> shift]][col & shift] * scale;
    }
  });
}

void transpose(const Transpose& op) {
  parallel_rows(op.to.rows, op.to.cols, [&](int64_t row) {
    for (int64_t col = 0; col < op.to.cols; ++col) op.to.row<uint8_t>(row)[col] = op.from.row<uint8_t>(col)[row];
  });
}

}  // namespace hone::trainer::cpu
