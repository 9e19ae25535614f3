#include "worker/trainer/data/characters.hpp"

#include <array>

#include "worker/trainer/text/unicode.hpp"

namespace hone::trainer {
namespace {

// Converts whole characters and returns the bytes used. A lone surrogate becomes bytes that are not valid UTF-8.
size_t utf16_to_utf8(std::string_view bytes, bool big_endian, std::string& text) {
  const auto unit = [&](size_t at) -> char32_t {
    return static_cast<uint8_t>(bytes[at + (big_endian ? 0 : 1)]) << 8 |
           static_cast<uint8_t>(bytes[at + (big_endian ? 1 : 0)]);
  };
  size_t at = 0;
  for (; at + 2 <= bytes.size(); at += 2) {
    char32_t code = unit(at);
    const bool leads = code >> 10 == 0xd800 >> 10;
    if (leads && at + 4 > bytes.size()) break;
    if (leads && unit(at + 2) >> 10 == 0xdc00 >> 10) {
      at += 2;
      code = 0x10000 + ((code & 0x3ff) << 10) + (unit(at) & 0x3ff);
    }
    text += to_utf8(code);
  }
  if (at > 0 || bytes.empty()) return at;
  text += '\xff';  // The file ends inside a character.
  return bytes.size();
}

}  // namespace

Characters::Characters(const fs::path& path) : file_(File::open(path)) {
  std::array<char, 3> bytes{};
  const std::string_view mark(bytes.data(), file_.read_at(0, bytes));
  if (mark == "\xef\xbb\xbf") {
    offset_ = 3;
  } else if (mark.starts_with("\xff\xfe") || mark.starts_with("\xfe\xff")) {
    offset_ = 2;
    encoding_ = mark[0] == '\xff' ? Encoding::utf16_little : Encoding::utf16_big;
  }
}

void Characters::skip_blanks() {
  while (peek() == ' ' || peek() == '\t' || peek() == '\n') next();
}

std::string Characters::read_block() {
  std::string bytes(size_t{256} << 10, '\0');
  bytes.resize(file_.read_at(offset_, bytes));
  if (encoding_ == Encoding::utf8) {
    offset_ += bytes.size();
    return bytes;
  }
  std::string text;
  offset_ += utf16_to_utf8(bytes, encoding_ == Encoding::utf16_big, text);
  return text;
}

bool Characters::refill() {
  do {
    at_ = 0;
    buffer_ = read_block();
    if (buffer_.empty()) return false;
    size_t kept = 0;
    for (const char c : buffer_) {
      if (c != '\n' || !after_return_) buffer_[kept++] = c == '\r' ? '\n' : c;
      after_return_ = c == '\r';
    }
    buffer_.resize(kept);
  } while (buffer_.empty());
  return true;
}

}  // namespace hone::trainer
