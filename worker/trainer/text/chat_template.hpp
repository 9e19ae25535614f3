#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/json.hpp"
#include "worker/trainer/text/jinja/template.hpp"
#include "worker/trainer/text/turn_marks.hpp"

namespace hone::trainer {

struct Chat {
  Json messages = Json::array();  // Objects, each with a `role` that is a string and a `content`.
  Json tools;                     // A list that is not empty, or null.
};

inline bool has_role(const Json& message, std::string_view role) {
  return message.at("role").get_ref<const std::string&>() == role;
}

struct Transcript {
  std::string text;
  std::vector<Turn> turns;  // The assistant's.
};

// Renders conversations as transformers does, and finds the assistant's turns in them. Safe from several threads.
class ChatTemplate {
 public:
  // `variables` are the special tokens and the user's template_args. Throws Error(bad_config).
  ChatTemplate(std::string_view source, Json variables, std::vector<std::string> stop_tokens);

  // Throws Error(bad_data) if the template refuses the conversation.
  Transcript render(const Chat& chat) const;

  // The conversation so far, and what opens the assistant's answer to it.
  std::string render_prompt(const Chat& chat) const { return run(chat, true).text; }
  // What may end that answer.
  const std::vector<std::string>& end_marks() const { return marks_.ends; }

  // False if nothing in the rendering tells an answer from a question.
  bool finds_turns() const { return template_.has_generation_blocks() || !marks_.openers.empty(); }

 private:
  jinja::Rendering run(const Chat& chat, bool add_generation_prompt) const;
  std::vector<Turn> marked_turns(const Chat& chat, const std::string& text) const;
  void end_last_turn(Transcript& transcript) const;

  jinja::Template template_;
  Json variables_;
  std::vector<std::string> stop_tokens_;
  TurnMarks marks_;
  std::vector<std::string> all_marks_;
};

// The template that `chat_template: chatml` names.
std::string_view chatml_source();

}  // namespace hone::trainer
