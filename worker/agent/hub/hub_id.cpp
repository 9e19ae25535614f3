#include "worker/agent/hub/hub_id.hpp"

#include <algorithm>
#include <cctype>

namespace hone::agent {
namespace {

// Words of letters, digits and "._-", joined by slashes, of which none starts with a dot.
bool is_slashed_words(std::string_view text) {
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) || c == '.' || c == '_' || c == '-' || c == '/';
  };
  const std::string framed = '/' + std::string(text) + '/';
  return text.size() <= 200 && std::ranges::all_of(text, is_allowed) && framed.find("//") == std::string::npos &&
         framed.find("/.") == std::string::npos;
}

}  // namespace

std::optional<HubId> parse_hub_id(std::string_view text) {
  const size_t at = text.find('@');
  HubId id{.name = std::string(text.substr(0, at))};
  if (at != std::string_view::npos) id.revision = text.substr(at + 1);
  // The cache writes the slash as "--", so the hub allows that in no name.
  const bool valid = is_slashed_words(id.name) && std::ranges::count(id.name, '/') <= 1 &&
                     id.name.find("--") == std::string::npos && is_slashed_words(id.revision);
  return valid ? std::optional(id) : std::nullopt;
}

bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace hone::agent
