#include "worker/trainer/data/omissions.hpp"

#include <algorithm>

#include "worker/trainer/text/unicode.hpp"

namespace hone::trainer {
namespace {

// The end of a text, which survives trimming, JSON escapes and the removal of a leading <think> block.
std::string_view plain_ending(std::string_view text) {
  text = trim(text);
  size_t size = 0;
  const auto is_plain = [](char c) { return static_cast<uint8_t>(c) >= ' ' && c != '"' && c != '\\' && c != '>'; };
  while (size < std::min<size_t>(text.size(), 32) && is_plain(text[text.size() - size - 1])) ++size;
  return trim_left(text.substr(text.size() - size));
}

bool shows(std::string_view text, const Json& value) {
  return !value.is_string() || text.find(plain_ending(value.get_ref<const std::string&>())) != std::string_view::npos;
}

bool shows_function(std::string_view text, const Json& holder) {
  const Json& function = holder.contains("function") ? holder["function"] : holder;
  return !function.contains("name") || shows(text, function["name"]);
}

}  // namespace

void note_omissions(const Chat& chat, const Transcript& transcript, bool learns_all, Notices& notices) {
  // A function's name is also in the list of tools, so a call is looked for in the answers alone.
  std::string answers;
  for (const Turn& turn : transcript.turns) {
    for (const jinja::Span span : turn.spans) answers.append(transcript.text, span.begin, span.end - span.begin);
  }
  if (learns_all && transcript.turns.empty()) answers = transcript.text;
  notices.add(Notice::no_end_token, !transcript.turns.empty() && !transcript.turns.back().ended);
  for (const Json& message : chat.messages) {
    const Json& content = message.at("content");
    if (!shows(transcript.text, content)) {
      notices.add(Notice::message_left_out);
    } else if (has_role(message, "assistant")) {
      notices.add(Notice::turn_not_found, !learns_all && !shows(answers, content));
    }
    if (!message.contains("tool_calls")) continue;
    for (const Json& call : message["tool_calls"])
      notices.add(Notice::tool_calls_left_out, !shows_function(answers, call));
  }
  for (const Json& tool : chat.tools) notices.add(Notice::tools_left_out, !shows_function(transcript.text, tool));
}

}  // namespace hone::trainer
