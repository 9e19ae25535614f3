#pragma once

#include <optional>

#include "worker/trainer/text/jinja/heap.hpp"

namespace hone::jinja {

// As Python's str(). The first keeps the mark of `safe`.
Value to_text(Heap& heap, const Value& value);
Value to_plain_text(Heap& heap, const Value& value);

// As Python's repr().
Value to_repr(Heap& heap, const Value& value);

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string_view> indent;
  std::string_view item_separator = ", ";
  std::string_view key_separator = ": ";
};

// As Python's json.dumps().
Value to_json_text(Heap& heap, const Value& value, const JsonStyle& style);

}  // namespace hone::jinja
