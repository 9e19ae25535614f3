#include "worker/trainer/engine/scores.hpp"

#include <cmath>

namespace hone::trainer {

void Tally::add_class(int64_t predicted, int64_t actual) {
  if (predicted == actual) ++counts_.at(3 * actual);
  ++counts_.at(3 * predicted + 1);
  ++counts_.at(3 * actual + 2);
}

void Tally::add_preference(double margin) {
  if (margin > 0) ++counts_[0];
  ++counts_[1];
  counts_[2] += static_cast<float>(margin);
}

std::map<std::string, double> Tally::scores() const {
  if (classes_ == 0) {
    const double pairs = counts_[1];
    if (pairs == 0) return {};
    return {{"reward_accuracy", counts_[0] / pairs}, {"reward_margin", counts_[2] / pairs}};
  }
  double rows = 0;
  double right = 0;
  double by_chance = 0;
  double predicted_squares = 0;
  double actual_squares = 0;
  double f1_sum = 0;
  double f1_count = 0;
  for (int64_t i = 0; i < classes_; ++i) {
    const double hits = counts_[3 * i];
    const double predicted = counts_[3 * i + 1];
    const double actual = counts_[3 * i + 2];
    rows += actual;
    right += hits;
    by_chance += predicted * actual;
    predicted_squares += predicted * predicted;
    actual_squares += actual * actual;
    if (predicted + actual == 0 || (classes_ == 2 && i == 0)) continue;
    f1_sum += 2 * hits / (predicted + actual);
    ++f1_count;
  }
  if (rows == 0) return {};
  const double spread = std::sqrt((rows * rows - predicted_squares) * (rows * rows - actual_squares));
  return {{"accuracy", right / rows},
          {"f1", f1_count > 0 ? f1_sum / f1_count : 0},
          {"matthews_correlation", spread > 0 ? (right * rows - by_chance) / spread : 0}};
}

}  // namespace hone::trainer
