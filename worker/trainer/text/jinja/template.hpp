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

// Jinja as transformers runs chat templates. Rendering has bounded time and memory, and is safe from several threads.
class Template {
 public:
  // Throws Error(bad_config) naming the line of a syntax error.
  explicit Template(std::string_view source);

  // `variables` is an object. Throws Error(bad_data) with the template's line, also for its raise_exception.
  Rendering render(const Json& variables) const;

  bool has_generation_blocks() const;

 private:
  struct Program;
  std::shared_ptr<const Program> program_;
};

}  // namespace hone::jinja
