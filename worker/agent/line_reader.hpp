#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace hone::agent {

// Cuts what arrives on a descriptor that never blocks into lines, splitting any that is longer than a limit.
class LineReader {
 public:
  using Take = std::function<void(std::string_view)>;

  LineReader(int descriptor, size_t line_bytes_max) : descriptor_(descriptor), line_bytes_max_(line_bytes_max) {}

  int descriptor() const { return descriptor_; }  // Negative after the end, which poll ignores.
  bool ended() const { return descriptor_ < 0; }
  const std::string& unfinished_line() const { return line_; }

  // Reads once. `on_bytes` sees what came as it came, before it is cut.
  void read(const Take& on_line, const Take& on_bytes = {});

 private:
  int descriptor_;
  size_t line_bytes_max_;
  std::string line_;
};

inline constexpr size_t log_line_bytes_max = 4096;

}  // namespace hone::agent
