#pragma once

#include <cstdint>
#include <string>

#include "common/files.hpp"

namespace hone::trainer {

// Streams a text file as UTF-8 with \n line ends, whether it was saved with a byte-order mark, as UTF-16, or with \r.
class Characters {
 public:
  static constexpr int end = -1;

  explicit Characters(const fs::path& path);

  int peek() { return at_ < buffer_.size() || refill() ? static_cast<unsigned char>(buffer_[at_]) : end; }
  int next() {
    const int c = peek();
    at_ += c != end ? 1 : 0;
    line_ += c == '\n' ? 1 : 0;
    return c;
  }
  bool take(char c) { return peek() == c && next() != end; }
  void skip_blanks();

  // What is buffered: enough of a file's start to tell its format.
  std::string_view ahead() { return peek() == end ? "" : std::string_view(buffer_).substr(at_); }
  int64_t line() const { return line_; }

 private:
  enum class Encoding { utf8, utf16_little, utf16_big };

  bool refill();
  std::string read_block();

  File file_;
  Encoding encoding_ = Encoding::utf8;
  uint64_t offset_ = 0;
  std::string buffer_;
  size_t at_ = 0;
  bool after_return_ = false;
  int64_t line_ = 1;
};

}  // namespace hone::trainer
