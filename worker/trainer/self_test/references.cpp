#include "worker/trainer/self_test/references.hpp"

#include <cmath>
#include <numeric>

namespace hone::trainer {
namespace {

double dot(const float* a, const float* b, int64_t count) {
  return std::inner_product(a, a + count, b, 0.0, std::plus(), [](double x, double y) { return x * y; });
}

void add_scaled(float* to, double factor, const float* from, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] += static_cast<float>(factor * from[i]);
}

// One head of the token `last`, which sees those from `first` on.
void attend_plainly(const AttentionShape& shape, int64_t head, int64_t first, int64_t last, const Values& qkv,
                    const Values& d_out, PlainAttentionResult& result) {
  const int64_t size = shape.head_size;
  const int64_t width = (shape.heads + 2 * shape.kv_heads) * size;
  const int64_t query = last * width + head * size;
  const int64_t out = (last * shape.heads + head) * size;
  const auto key = [&](int64_t token) {
    return token * width + (shape.heads + head / (shape.heads / shape.kv_heads)) * size;
  };
  const auto value = [&](int64_t token) { return key(token) + shape.kv_heads * size; };

  std::vector<double> weights(last + 1);
  for (int64_t token = first; token <= last; ++token)
    weights[token] = std::exp(shape.scale * dot(&qkv[query], &qkv[key(token)], size));
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (int64_t token = first; token <= last; ++token)
    add_scaled(&result.out[out], weights[token] /= total, &qkv[value(token)], size);

  const double mean = dot(&d_out[out], &result.out[out], size);
  for (int64_t token = first; token <= last; ++token) {
    const double d_score = shape.scale * weights[token] * (dot(&d_out[out], &qkv[value(token)], size) - mean);
    add_scaled(&result.d_qkv[query], d_score, &qkv[key(token)], size);
    add_scaled(&result.d_qkv[key(token)], d_score, &qkv[query], size);
    add_scaled(&result.d_qkv[value(token)], weights[token], &d_out[out], size);
  }
}

}  // namespace

Values plain_product(const Values& a, const Values& b, int64_t inner) {
  Values product;
  for (int64_t row = 0; row < std::ssize(a); row += inner) {
    for (int64_t column = 0; column < std::ssize(b); column += inner)
      product.push_back(static_cast<float>(dot(&a[row], &b[column], inner)));
  }
  return product;
}

PlainAttentionResult plain_attention(const AttentionShape& shape, std::span<const int32_t> lengths, const Values& qkv,
                                     const Values& d_out) {
  PlainAttentionResult result{Values(d_out.size()), Values(qkv.size())};
  int64_t first = 0;
  for (const int32_t length : lengths) {
    for (int64_t token = first; token < first + length; ++token) {
      for (int64_t head = 0; head < shape.heads; ++head) attend_plainly(shape, head, first, token, qkv, d_out, result);
    }
    first += length;
  }
  return result;
}

}  // namespace hone::trainer
