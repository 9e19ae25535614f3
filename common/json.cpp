#include "common/json.hpp"

#include <fmt/format.h>

namespace hone {
namespace {

// Counts brackets outside strings, which is far cheaper than a parser callback.
bool nests_too_deep(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      at += c == '\\' ? 1 : 0;
    } else if (c == '[' || c == '{') {
      if (++depth > json_depth_max) return true;
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }
  return false;
}

// Drops the library's error id, and the echo of the input, which may be long or binary.
std::string plain_reason(std::string_view message) {
  message.remove_prefix(message.find("] ") + 2);
  if (message.starts_with("parse error ")) message.remove_prefix(std::string_view("parse error ").size());
  return std::string(message.substr(0, std::min<size_t>(message.find("; last read"), 200)));
}

}  // namespace

Json parse_json(std::string_view text, FailureClass on_error) {
  if (nests_too_deep(text)) {
    throw Error(on_error, fmt::format("the JSON nests more than {} levels deep", json_depth_max), "flatten it");
  }
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    throw Error(on_error, fmt::format("not valid JSON ({})", plain_reason(error.what())), "correct the syntax there");
  }
}

std::string dump_json(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

void to_json(Json& json, FailureClass failure_class) { json = to_string(failure_class); }

void from_json(const Json& json, FailureClass& failure_class) {
  failure_class = parse_failure_class(json.get<std::string>()).value_or(FailureClass::unknown);
}

}  // namespace hone
