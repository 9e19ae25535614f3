#include "server/api/tar.hpp"

#include <fmt/format.h>

namespace hone::server {
namespace {

constexpr size_t block_bytes = 512;
constexpr size_t name_bytes = 100;

// Eleven octal digits hold less than 8 GiB; a larger size is a flag byte and a big-endian number.
std::string size_field(uint64_t bytes) {
  if (bytes < uint64_t{1} << 33) return fmt::format("{:011o}", bytes);
  std::string field(12, '\0');
  field.front() = '\x80';
  for (size_t at = field.size() - 1; bytes > 0; --at, bytes >>= 8) field[at] = static_cast<char>(bytes & 0xff);
  return field;
}

std::string header_block(std::string_view name, uint64_t bytes, Instant modified, std::string_view type) {
  std::string block(block_bytes, '\0');
  const auto put = [&](size_t offset, std::string_view text) { block.replace(offset, text.size(), text); };
  put(0, name.substr(0, name_bytes));
  put(100, "0000644");  // Mode.
  put(108, "0000000");  // User.
  put(116, "0000000");  // Group.
  put(124, size_field(bytes));
  put(136, fmt::format("{:011o}", std::chrono::floor<std::chrono::seconds>(modified).time_since_epoch().count()));
  put(148, "        ");  // The checksum counts itself as blanks.
  put(156, type);
  put(257, "ustar  ");
  unsigned checksum = 0;
  for (const char c : block) checksum += static_cast<unsigned char>(c);
  put(148, fmt::format("{:06o}{}", checksum, '\0'));
  return block;
}

}  // namespace

std::string tar_header(std::string_view path, uint64_t bytes, Instant modified) {
  std::string header;
  if (path.size() >= name_bytes) {
    const std::string name = std::string(path) + '\0';
    header = header_block("././@LongLink", name.size(), modified, "L") + name + tar_padding(name.size());
  }
  return header + header_block(path, bytes, modified, "0");
}

std::string tar_padding(uint64_t bytes) { return std::string((block_bytes - bytes % block_bytes) % block_bytes, '\0'); }

std::string tar_end() { return std::string(2 * block_bytes, '\0'); }

}  // namespace hone::server
