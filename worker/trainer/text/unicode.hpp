#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace hone::trainer {

struct Character {
  char32_t code = 0;
  size_t bytes = 0;
};

bool is_utf8(std::string_view text);
std::string to_utf8(char32_t code);

// Both need text that is not empty. A byte that starts no valid character reads as U+FFFD.
Character first_character(std::string_view text);
Character last_character(std::string_view text);

// Unicode's White_Space, and what \w matches.
bool is_white_space(char32_t code);
bool is_word_character(char32_t code);
// Control, format and private-use characters.
bool is_unprintable(char32_t code);

// The character's canonical decomposition, less its non-spacing marks.
std::u32string without_accents(char32_t code);
// Whatever stands around it, so a final sigma is like any other.
std::u32string lowercase(char32_t code);

std::string_view trim_left(std::string_view text);
std::string_view trim_right(std::string_view text);
inline std::string_view trim(std::string_view text) { return trim_right(trim_left(text)); }

std::string ascii_lowercase(std::string_view text);

// Equal for texts that differ only in case, width or how their accents are encoded.
std::string folded(std::string_view text);

// Normalization form C of valid UTF-8.
std::string compose(std::string_view text);

}  // namespace hone::trainer
