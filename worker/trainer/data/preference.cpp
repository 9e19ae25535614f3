#include "worker/trainer/data/preference.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/words.hpp"
#include "worker/trainer/data/task.hpp"
#include "worker/trainer/text/unicode.hpp"

namespace hone::trainer {
namespace {

// A column's messages, also where a table has them as JSON. Null for plain text.
Json messages_in(const Column& column) {
  if (!column || column.is_text_in_parts()) return nullptr;
  Json value = *column.value;
  if (value.is_string()) {
    try {
      const std::string_view text = trim(value.get_ref<const std::string&>());
      if (!text.starts_with('[') && !text.starts_with('{')) return nullptr;
      value = column.structure();
    } catch (const Error&) {
      return nullptr;
    }
    const Json& first = value.is_array() && !value.empty() ? value.front() : value;
    const bool is_message =
        (first.contains("role") && first.contains("content")) || (first.contains("from") && first.contains("value"));
    if (!is_message) return nullptr;
  }
  if (value.is_object()) return Json::array({std::move(value)});
  return value.is_array() ? value : Json();
}

Conversation read_answer_messages(const Json& messages, const Column& answer) {
  try {
    Conversation conversation = read_conversation(messages);
    if (!conversation.messages.empty() && has_role(conversation.messages.back(), "assistant")) return conversation;
    throw Error(FailureClass::bad_data, "the last message is not the assistant's", "end it with the answer");
  } catch (const Error& error) {
    throw error.at(fmt::format("in {}", excerpt(answer.name)));
  }
}

Error unknown_preference(const Columns& columns, std::string_view missing) {
  return {FailureClass::bad_data, fmt::format("no {} can be told in a row with {}", missing, columns.describe()),
          "name the columns, as in data.columns: {prompt: question, chosen: better, rejected: worse}"};
}

// The messages that lead up to `answer`.
Json read_lead(const Columns& columns, const Json& answer, const std::optional<std::string>& written_prompt) {
  const Column prompt = columns.is_renamed("messages") ? Column{} : find_prompt(columns);
  Json lead = written_prompt ? Json() : messages_in(prompt);
  if (!has_role(read_conversation(answer).messages.front(), "assistant")) {
    // The answer comes with its whole conversation, of which the prompt is at most a copy.
    const bool is_copy = lead.empty() || std::find(answer.begin(), answer.end(), lead.back()) != answer.end();
    return is_copy ? Json::array() : lead;
  }
  if (!lead.is_null()) return lead;
  if (!written_prompt && !prompt && find_messages(columns)) {
    lead = find_messages(columns).structure();
    return lead.is_array() ? lead : Json::array({lead});
  }
  if (!written_prompt && !prompt && !find_input(columns)) throw unknown_preference(columns, "prompt");
  return exchange_messages(written_prompt ? *written_prompt : prompt_text(columns), columns);
}

Example read_side(const Columns& columns, const Column& answer, const std::optional<std::string>& written_prompt) {
  Json messages = messages_in(answer);
  if (messages.is_null()) {
    if (written_prompt) return exchange_example(*written_prompt, "", answer.text(), columns);
    const Column prompt = find_prompt(columns);
    const bool leads_as_text = prompt ? messages_in(prompt).is_null() : !find_messages(columns);
    if (leads_as_text && !columns.is_renamed("messages")) return answered_prompt(answer.text(), columns);
    messages = Json::array({make_message("assistant", answer.text())});
  }
  read_answer_messages(messages, answer);
  Json whole = read_lead(columns, messages, written_prompt);
  whole.insert(whole.end(), messages.begin(), messages.end());
  return chat_example(read_conversation(whole), columns);
}

// Two whole texts. Their prompt ends where the word in which they differ begins, so that no token reaches across.
Preference split_texts(const std::string& chosen, const std::string& rejected, const Columns& columns) {
  size_t shared = std::ranges::mismatch(chosen, rejected).in1 - chosen.begin();
  while (shared > 0 && (chosen[shared] & 0xc0) == 0x80) --shared;
  const size_t space = std::string_view(chosen).substr(0, shared).find_last_of(" \t\n");
  if (space != std::string::npos) shared = trim_right(std::string_view(chosen).substr(0, space)).size();
  if (shared == 0) throw unknown_preference(columns, "prompt");
  const auto side = [shared](const std::string& text) {
    return Example{.passage = Passage{text.substr(0, shared), text.substr(shared)}};
  };
  return {side(chosen), side(rejected)};
}

bool share_their_lead(const Preference& pair) {
  if (!pair[0].chat || !pair[1].chat) return true;
  const Json& chosen = pair[0].chat->messages;
  const Json& rejected = pair[1].chat->messages;
  return std::equal(chosen.begin(), chosen.end() - 1, rejected.begin(), rejected.end() - 1);
}

}  // namespace

Preference read_preference(const Columns& columns, const std::optional<std::string>& written_prompt) {
  if (!written_prompt && !columns.is_renamed("chosen") && columns.find("chosen_ids") && columns.find("rejected_ids")) {
    return {Example{.tokens = read_ready_answer(columns, "chosen")},
            Example{.tokens = read_ready_answer(columns, "rejected")}};
  }
  const Column chosen = find_chosen(columns);
  const Column rejected = find_rejected(columns);
  if (!chosen || !rejected) {
    if (!chosen && !rejected) refuse_other_task(columns, Task::dpo);
    throw unknown_preference(columns, chosen ? "rejected answer" : "chosen answer");
  }
  const bool has_prompt = written_prompt || find_prompt(columns) || find_input(columns) || find_messages(columns);
  if (!has_prompt && messages_in(chosen).is_null() && messages_in(rejected).is_null()) {
    return split_texts(chosen.text(), rejected.text(), columns);
  }
  Preference pair{read_side(columns, chosen, written_prompt), read_side(columns, rejected, written_prompt)};
  pair[0].notices.add(Notice::prompts_differ, !share_their_lead(pair));
  return pair;
}

}  // namespace hone::trainer
