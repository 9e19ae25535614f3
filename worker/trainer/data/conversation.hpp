#pragma once

// Brings the usual spellings of a conversation into the one that chat templates expect.

#include <string_view>

#include "common/json.hpp"

namespace hone::trainer {

struct Conversation {
  Json messages = Json::array();
  bool is_sharegpt = false;
};

// Reads a list of messages in OpenAI's or ShareGPT's form. Throws Error(bad_data) naming the message.
Conversation read_conversation(const Json& messages);

// Null for no tools. With `wrap`, a bare function becomes {"type": "function", "function": ...}.
Json read_tools(Json tools, bool wrap);

Json make_message(std::string_view role, std::string_view content);

}  // namespace hone::trainer
