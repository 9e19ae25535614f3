#include "worker/trainer/text/chat_template.hpp"

#include <algorithm>

#include "worker/trainer/text/unicode.hpp"

namespace hone::trainer {
namespace {

// Calls `visit` on each string that a row's author wrote freely.
template <class Value, class Visit>
void visit_free_text(Value& value, const Visit& visit) {
  if (value.is_string()) visit(value);
  if (!value.is_structured()) return;
  for (auto item = value.begin(); item != value.end(); ++item) {
    if (!value.is_object() || item.key() != "role") visit_free_text(*item, visit);
  }
}

// Characters that templates trim or escape stay, so that the text renders to the same length.
void blot_out(std::string& text, std::string_view mark) {
  for (size_t at = text.find(mark); at != std::string::npos; at = text.find(mark, at + mark.size())) {
    for (char& c : std::span(text).subspan(at, mark.size())) {
      if (static_cast<unsigned char>(c) > ' ' && c != '"' && c != '\\') c = '_';
    }
  }
}

}  // namespace

ChatTemplate::ChatTemplate(std::string_view source, Json variables, std::vector<std::string> stop_tokens)
    : template_(source), variables_(std::move(variables)), stop_tokens_(std::move(stop_tokens)) {
  marks_ = learn_turn_marks([this](const Json& messages, bool prompt) { return run({messages}, prompt).text; },
                            stop_tokens_);
  all_marks_ = marks_.openers;
  all_marks_.insert(all_marks_.end(), marks_.ends.begin(), marks_.ends.end());
}

jinja::Rendering ChatTemplate::run(const Chat& chat, bool add_generation_prompt) const {
  Json variables{{"tools", nullptr}, {"documents", nullptr}};
  variables.update(variables_);
  variables["messages"] = chat.messages;
  variables["add_generation_prompt"] = add_generation_prompt;
  if (!chat.tools.is_null()) variables["tools"] = chat.tools;
  try {
    return template_.render(variables);
  } catch (const Error&) {
    if (!variables["tools"].is_null()) throw;
    const std::exception_ptr first = std::current_exception();
    // A template made for tools may loop over them without asking whether there are any.
    variables["tools"] = Json::array();
    try {
      return template_.render(variables);
    } catch (const Error&) {
      std::rethrow_exception(first);
    }
  }
}

Transcript ChatTemplate::render(const Chat& chat) const {
  jinja::Rendering rendering = run(chat, false);
  std::vector<Turn> turns =
      template_.has_generation_blocks() ? turns_of_blocks(rendering, marks_) : marked_turns(chat, rendering.text);
  Transcript transcript{std::move(rendering.text), std::move(turns)};
  end_last_turn(transcript);
  return transcript;
}

std::vector<Turn> ChatTemplate::marked_turns(const Chat& chat, const std::string& text) const {
  bool quotes_mark = false;
  const auto look = [&](const Json& value) {
    const auto& content = value.get_ref<const std::string&>();
    for (const std::string& mark : all_marks_) quotes_mark = quotes_mark || content.find(mark) != std::string::npos;
  };
  visit_free_text(chat.messages, look);
  visit_free_text(chat.tools, look);

  // A message may quote the template's own marks. Turns are then found in a rendering that has the quotes blotted out.
  std::string blotted;
  if (quotes_mark && !marks_.openers.empty()) {
    Chat copy = chat;
    const auto blot = [this](Json& value) {
      for (const std::string& mark : all_marks_) blot_out(value.get_ref<std::string&>(), mark);
    };
    visit_free_text(copy.messages, blot);
    visit_free_text(copy.tools, blot);
    blotted = run(copy, false).text;
    if (blotted.size() != text.size()) {
      throw Error(FailureClass::bad_data,
                  "a message holds the chat template's own marks, so its turns cannot be told apart",
                  "take the marks out of the message");
    }
  }
  std::vector<Turn> turns = find_turns(blotted.empty() ? text : blotted, marks_);

  // Any more are examples that the template itself puts first.
  const auto answers =
      std::ranges::count_if(chat.messages, [](const Json& message) { return has_role(message, "assistant"); });
  if (std::ssize(turns) > answers) turns.erase(turns.begin(), turns.end() - answers);
  return turns;
}

// GLM stops by writing the mark that opens the user's turn. No question follows the last answer, so it is added.
void ChatTemplate::end_last_turn(Transcript& transcript) const {
  if (transcript.turns.empty() || std::ranges::find(stop_tokens_, marks_.user_opener) == stop_tokens_.end()) return;
  Turn& last = transcript.turns.back();
  if (last.ended || !trim(std::string_view(transcript.text).substr(last.spans.back().end)).empty()) return;
  transcript.text += marks_.user_opener;
  last.spans.back().end = transcript.text.size();
  last.ended = true;
}

std::string_view chatml_source() {
  return R"({%- for message in messages %}
    {%- set content = message.content if message.content is string else message.content | tojson %}
    {{- '<|im_start|>' + message.role + '\n' + content + '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\n' }}
{%- endif %}
)";
}

}  // namespace hone::trainer
