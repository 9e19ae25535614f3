#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace hone::trainer {

// What an evaluation counts beside its loss. The counts of several ranks add up.
class Tally {
 public:
  // Of preferences, if there are no classes.
  explicit Tally(int64_t classes) : classes_(classes), counts_(size_for(classes)) {}
  static int64_t size_for(int64_t classes) { return 3 * std::max<int64_t>(classes, 1); }

  void add_class(int64_t predicted, int64_t actual);
  void add_preference(double margin);

  std::vector<float>& counts() { return counts_; }

  // Empty if nothing was counted. F1 is the second class's if there are two, and otherwise the mean over those that
  // occur.
  std::map<std::string, double> scores() const;

 private:
  int64_t classes_;
  std::vector<float> counts_;  // For each class: right, predicted, actual. Or: right, pairs, their summed margin.
};

}  // namespace hone::trainer
