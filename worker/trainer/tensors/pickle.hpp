#pragma once

// Python's pickles, read as plain data. A pickle is a program that may call anything; here a call is only written down,
// and a name that is not on the caller's list ends the reading.

#include <cstdint>
#include <deque>
#include <span>
#include <string_view>
#include <vector>

#include "worker/trainer/tensors/cursor.hpp"

namespace hone::trainer {

struct Pickled {
  enum class Kind {
    other,       // None, a float, or an integer beyond 64 bits.
    integer,     // Or a boolean.
    text,        // Or bytes.
    list,        // Or a tuple.
    dictionary,  // Its items are keys and values in turn.
    name,        // Of a class or a function, as `text`.
    call,        // Of the function `text`, with `items`.
    reference,   // To something kept outside the pickle, described by `items`.
  };

  Kind kind = Kind::other;
  int64_t integer = 0;
  std::string_view text;
  std::vector<const Pickled*> items;  // They may form cycles.

  // Each throws Error(bad_config) if the value is not what it asks for.
  const Pickled& as(Kind expected) const;
  const Pickled& at(size_t index) const;
  int64_t count() const;  // An integer that is not negative.
};

class Pickle {
 public:
  // Reads one pickle, of protocol 2 to 5, and leaves `input` after it. Its bytes and the names in `allowed`, which are
  // such as "torch.FloatStorage", must outlive the result. An OrderedDict is a dictionary. Throws Error(bad_config).
  Pickle(Cursor& input, std::span<const std::string_view> allowed);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const Pickled& root() const { return *root_; }
  const std::deque<Pickled>& values() const { return values_; }

 private:
  std::deque<Pickled> values_;
  const Pickled* root_;
};

}  // namespace hone::trainer
