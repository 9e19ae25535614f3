#pragma once

#include <string>
#include <string_view>

namespace hone::importing {

// Why hone does without a key that no reader took. Any key has an answer; the familiar ones have a better one.
std::string_view drop_reason(const std::string& path);

}  // namespace hone::importing
