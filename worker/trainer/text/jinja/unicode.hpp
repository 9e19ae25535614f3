#pragma once

#include <string>
#include <string_view>

// Python's view of text, over UTF-8. Bytes that are not UTF-8 are carried along and never read past.
namespace hone::jinja {

// The bytes of the first or last character. The text must not be empty.
std::string_view first_character(std::string_view text);
std::string_view last_character(std::string_view text);

// Removes the first character and returns it.
inline std::string_view take_character(std::string_view& text) {
  const std::string_view character = first_character(text);
  text.remove_prefix(character.size());
  return character;
}

char32_t code_point(std::string_view character);
std::string encode_utf8(char32_t code);
bool is_utf8(std::string_view text);

size_t count_characters(std::string_view text);
// The byte at which character number `index` starts, or the size of the text.
size_t character_offset(std::string_view text, size_t index);

// The start of a text, short enough for a message.
std::string excerpt(std::string_view text, size_t characters = 60);

bool is_space(char32_t code);
bool is_line_break(char32_t code);
bool is_letter(char32_t code);
bool is_decimal(char32_t code);
bool is_digit(char32_t code);
bool is_alphanumeric(char32_t code);
bool is_printable(char32_t code);
bool is_lower(char32_t code);
bool is_upper(char32_t code);
bool is_cased(char32_t code);

std::string_view strip_left(std::string_view text);
std::string_view strip_right(std::string_view text);

enum class Case { lower, upper, title };

// The character at text[offset] in another case. It may become several, and a sigma depends on its neighbours.
std::string change_case(std::string_view text, size_t offset, Case target);

}  // namespace hone::jinja
