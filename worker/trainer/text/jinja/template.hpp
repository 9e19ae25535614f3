#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/json.hpp"

namespace hone::jinja {

// Bytes [begin, end) of a rendering.
struct Span {
  size_t begin = 0;
  size_t end = 0;

  bool operator==(const Span&) const = default;
};

struct Rendering {
  std::string text;
  std::vector<Span> generated;  // What each {% generation %} block wrote.
};

// What one rendering may use. The defaults leave room for thousands of turns and megabytes of text.
struct Limits {
  size_t steps = 100'000'000;               // A step is a statement, an operator, an item visited or a few bytes read.
  size_t memory_bytes = size_t{512} << 20;  // All the values that it makes, added up.
  size_t output_bytes = size_t{64} << 20;
};

struct Program;

// Jinja as transformers runs chat templates. Rendering has bounded time and memory, and is safe from several threads.
class Template {
 public:
  // Throws Error(bad_config) naming the line of a syntax error.
  explicit Template(std::string_view source);

  // `variables` is an object. Throws Error(bad_data) with the template's line, also for its raise_exception.
  Rendering render(const Json& variables, const Limits& limits = {}) const;

  bool has_generation_blocks() const;

 private:
  std::shared_ptr<const Program> program_;
};

}  // namespace hone::jinja
