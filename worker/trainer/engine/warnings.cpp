#include "worker/trainer/engine/warnings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

namespace hone::trainer {
namespace {

std::vector<float> table_row(const StoredTensor& table, int64_t row) {
  std::vector<float> values(table.shape.at(1));
  table.read(row * std::ssize(values), std::ssize(values), DType::f32, values.data());
  return values;
}

double dot(const std::vector<float>& a, const std::vector<float>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

// Rows that no text ever used either decay to nothing, or are all pushed the same way.
bool is_unlearned(const StoredTensor& table, int64_t token) {
  constexpr int64_t samples = 32;
  const int64_t rows = table.shape.at(0);
  const std::vector<float> own = table_row(table, token);
  double usual = 0;
  for (int64_t i = 0; i < samples; ++i) {
    const std::vector<float> other = table_row(table, rows * i / samples);
    usual += dot(other, other) / samples;
  }
  if (dot(own, own) < 1e-3 * usual) return true;
  return std::ranges::any_of(std::array{token - 1, token + 1, rows - 1}, [&](int64_t row) {
    if (row == token || row < 0 || row >= rows) return false;
    const std::vector<float> other = table_row(table, row);
    return dot(own, other) > 0.995 * std::sqrt(dot(own, own) * dot(other, other));
  });
}

}  // namespace

std::optional<std::string> guessing_warning(const Job& job, const Member& member, double first_loss) {
  const double uniform = std::log(static_cast<double>(job.model.vocabulary));
  if (job.spec.weights == "random" || member.spec.task != "sft" || first_loss < 0.9 * uniform) return std::nullopt;
  return fmt::format(
      "The first loss{} is {:.2f}, and guessing among the model's {} tokens gives {:.2f}. A pretrained model does "
      "far better on real text: check that the weights are trained ones, and that the tokenizer and any token ids "
      "are this model's.",
      member.name ? " of " + *member.name : "", first_loss, job.model.vocabulary, uniform);
}

std::vector<std::string> end_token_warnings(const Job& job, const WeightFiles& files) {
  const TensorNames& names = *job.model.family->names;
  const std::string embedding = job.model.rooted(names.embedding);
  const std::string head(names.head);
  const AdapterLayout& layout = job.first().adapter.layout;
  if (job.model.classifies || layout.is_full() || layout.find_whole(head + ".weight") != nullptr) return {};

  std::set<int32_t> tokens;
  for (const Member& member : job.members) tokens.insert(member.data.end_tokens.begin(), member.data.end_tokens.end());
  std::vector<std::string> warnings;
  for (const int32_t token : tokens) {
    const auto shows_it = [&](const std::string& module) {
      const StoredTensor* table = files.find(module + ".weight");
      return table != nullptr && table->shape == Shape{job.model.vocabulary, job.model.hidden} &&
             is_unlearned(*table, token);
    };
    if (!shows_it(embedding) && !shows_it(head)) continue;
    warnings.push_back(
        fmt::format("The answers end with token {}, which this base seems never to have learned, so the result may not "
                    "know when to stop. Use the model's instruction-tuned version, or set adapter.modules_to_save "
                    "to [{}, {}].",
                    token, embedding.substr(embedding.rfind('.') + 1), head.substr(head.rfind('.') + 1)));
  }
  return warnings;
}

}  // namespace hone::trainer
