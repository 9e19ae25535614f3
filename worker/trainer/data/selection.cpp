#include "worker/trainer/data/selection.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace hone::trainer {

int64_t count_targets(const Row& row) { return row.label >= 0 ? 1 : std::ranges::count(row.supervised, 1); }

Selection::Selection(std::shared_ptr<const TokenFile> file, std::vector<int32_t> rows, int64_t rows_dropped,
                     std::vector<int32_t> classes)
    : file_(std::move(file)),
      rows_(std::move(rows)),
      classes_(std::move(classes)),
      counts_{.rows = std::ssize(rows_), .rows_dropped = rows_dropped} {
  for (const int64_t index : rows_) {
    const Row tokens = file_->row(index);
    const int64_t targets = count_targets(tokens);
    counts_.tokens += std::ssize(tokens.ids);
    counts_.supervised_tokens += targets;
    counts_.longest_row = std::max<int64_t>(counts_.longest_row, std::ssize(tokens.ids));
    counts_.rows_cut += file_->flags(index).cut ? 1 : 0;
    counts_.rows_without_targets += targets == 0 ? 1 : 0;
  }
}

Row Selection::row(int64_t index) const {
  Row found = file_->row(rows_.at(index));
  if (found.label >= 0) found.label = classes_.at(found.label);
  return found;
}

// Checkpoints keep this hash, so what goes into it must never change.
std::string Selection::fingerprint() const {
  std::call_once(hashed_, [this] {
    Sha256 hash;
    const auto add = [&hash](auto values) {
      hash.update({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
    };
    for (int64_t index = 0; index < counts_.rows; ++index) {
      const Row tokens = row(index);
      const uint64_t length = tokens.ids.size();
      add(std::span(&length, 1));
      add(tokens.ids);
      add(tokens.supervised);
      const std::array parts{tokens.label, tokens.second};
      if (tokens.label >= 0 || tokens.second > 0) add(std::span(parts));
    }
    fingerprint_ = hash.finish();
  });
  return fingerprint_;
}

RowSplit split_rows(const TokenFile& file, double fraction, int64_t seed) {
  RowSplit split;
  split.train.resize(file.rows());
  std::iota(split.train.begin(), split.train.end(), 0);
  if (fraction == 0) return split;

  std::ranges::copy_if(split.train, std::back_inserter(split.eval),
                       [&](int64_t index) { return count_targets(file.row(index)) > 0; });
  const int64_t usable = std::ssize(split.eval);
  if (usable < 2) {
    throw Error(FailureClass::bad_data, "data.eval_fraction needs at least 2 rows with something to learn",
                "add rows, or remove data.eval_fraction");
  }
  const auto held = std::clamp<int64_t>(std::llround(fraction * static_cast<double>(usable)), 1, usable - 1);
  constexpr uint64_t purpose = 0x73706c6974;  // Keeps the split independent of other uses of the seed.
  const uint64_t key = mix(seed, purpose);
  std::ranges::nth_element(split.eval, split.eval.begin() + held, {}, [key](int64_t row) { return mix(key, row); });
  split.eval.resize(held);
  std::ranges::sort(split.eval);
  std::erase_if(split.train, [&](int64_t index) { return std::ranges::binary_search(split.eval, index); });
  return split;
}

}  // namespace hone::trainer
