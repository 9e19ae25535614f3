#include "common/secrets.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <vector>

namespace hone {
namespace {

constexpr std::string_view secret_mark = "[secret]";
constexpr size_t secret_bytes_min = 8;  // A shorter value would match ordinary words.

struct TokenForm {
  std::string_view prefix;
  ptrdiff_t letters_min;  // And digits, after the prefix.
};

constexpr std::array token_forms{TokenForm{"hf_", 34}, TokenForm{"hone-", 48}, TokenForm{"session-", 48},
                                 TokenForm{"slurm-", 48}, TokenForm{"link-", 32}};

// Longest first, since one may hold another.
std::vector<std::string> secrets_in_environment() {
  std::vector<std::string> secrets;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view setting = *entry;
    const std::string_view name = setting.substr(0, setting.find('='));
    const std::string_view value = setting.substr(std::min(name.size() + 1, setting.size()));
    const bool is_secret = std::ranges::any_of(std::array{"TOKEN", "SECRET", "PASSWORD", "_KEY"},
                                               [&](const char* ending) { return name.ends_with(ending); });
    if (is_secret && value.size() >= secret_bytes_min && !value.starts_with('/')) secrets.emplace_back(value);
  }
  std::ranges::sort(secrets, std::greater(), &std::string::size);
  return secrets;
}

// `length_at` gives that of the secret which starts with `start` at some place, or 0 if it is none.
template <class Measure>
std::string with_marks(std::string text, std::string_view start, Measure length_at) {
  std::string marked;
  size_t copied = 0;
  for (size_t at = text.find(start); at != std::string::npos; at = text.find(start, std::max(at + 1, copied))) {
    const size_t length = length_at(std::string_view(text).substr(at));
    if (length == 0) continue;
    marked.append(text, copied, at - copied).append(secret_mark);
    copied = at + length;
  }
  if (copied == 0) return text;
  return marked.append(text, copied);
}

}  // namespace

std::string without_tokens(std::string text) {
  for (const TokenForm& form : token_forms) {
    text = with_marks(std::move(text), form.prefix, [&](std::string_view rest) -> size_t {
      rest.remove_prefix(form.prefix.size());
      const auto letters =
          std::ranges::find_if(rest, [](unsigned char c) { return std::isalnum(c) == 0; }) - rest.begin();
      return letters >= form.letters_min ? form.prefix.size() + letters : 0;
    });
  }
  return text;
}

std::string without_secrets(std::string text) {
  static const std::vector<std::string> secrets = secrets_in_environment();
  for (const std::string& secret : secrets)
    text = with_marks(std::move(text), secret, [&](std::string_view /*rest*/) { return secret.size(); });
  return without_tokens(std::move(text));
}

Json without_secrets_in(Json document) {
  if (document.is_string()) return without_secrets(document.get<std::string>());
  if (!document.is_structured()) return document;
  for (Json& value : document) value = without_secrets_in(std::move(value));
  return document;
}

}  // namespace hone
