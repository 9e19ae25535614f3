#include "worker/trainer/data/example.hpp"

#include <fmt/format.h>

#include "worker/trainer/data/task.hpp"
#include "worker/trainer/text/unicode.hpp"

namespace hone::trainer {
namespace {

constexpr std::string_view blank_line = "\n\n";

std::string find_system(const Columns& columns) { return columns.find("system", {"system_prompt"}).text(); }

std::string join_paragraphs(std::string_view first, std::string_view second) {
  if (trim(second).empty()) return std::string(first);
  return trim(first).empty() ? std::string(second) : fmt::format("{}{}{}", first, blank_line, second);
}

// Alpaca's earlier exchanges, as pairs of strings.
Json read_history(const Column& column) {
  Json messages = Json::array();
  for (const Json& pair : column.structure()) {
    if (!pair.is_array() || pair.size() != 2) {
      throw Error(FailureClass::bad_data, "\"history\" is not a list of pairs",
                  R"(write [["question", "answer"], ...])");
    }
    messages.push_back(make_message("user", Column{column.name, &pair[0]}.text()));
    messages.push_back(make_message("assistant", Column{column.name, &pair[1]}.text()));
  }
  return messages;
}

Json as_messages(const Json& value, std::string_view role, const Column& column) {
  if (value.is_array() && !column.is_text_in_parts()) return value;
  return Json::array({value.is_object() ? value : make_message(role, column.text())});
}

// A conversation in two columns, of which only the second is learned.
Example continued_chat(const Json& start, const Column& completion, const Columns& columns) {
  Json messages = start;
  for (const Json& message : as_messages(*completion.value, "assistant", completion)) messages.push_back(message);
  Conversation conversation = read_conversation(messages);
  for (size_t index = 0; index < start.size(); ++index) {
    if (has_role(conversation.messages[index], "assistant")) conversation.messages[index]["weight"] = 0;
  }
  return chat_example(std::move(conversation), columns);
}

Example text_example(std::string text) { return {.passage = Passage{.completion = std::move(text)}}; }

Example read_pair(const Columns& columns) {
  const Column prompt = find_prompt(columns);
  const Column input = find_input(columns);
  const Column completion = find_completion(columns);
  if (!prompt && !completion && columns.find("text")) {
    Example example = text_example(columns.find("text").text());
    example.notices.add(Notice::label_unused, static_cast<bool>(columns.named("label")));
    return example;
  }
  if (!completion || (!prompt && !input)) {
    refuse_other_task(columns, Task::sft);
    throw Error(
        FailureClass::bad_data,
        fmt::format("no prompt and completion can be told in a row with {}", columns.describe()),
        "name them, as in data.columns: {prompt: question, completion: answer}, or give the row messages or text");
  }
  if (prompt && ((prompt.value->is_structured() && !prompt.is_text_in_parts()) || completion.value->is_object())) {
    return continued_chat(as_messages(*prompt.value, "user", prompt), completion, columns);
  }
  return answered_prompt(completion.text(), columns);
}

Example read_by_shape(const Columns& columns) {
  if (columns.is_renamed("text")) return text_example(columns.find("text").text());
  if (columns.is_renamed("prompt")) return read_pair(columns);

  const Column messages = find_messages(columns);
  if (columns.is_renamed("completion")) {
    if (!messages) return read_pair(columns);
    return continued_chat(as_messages(messages.structure(), "user", messages), find_completion(columns), columns);
  }
  if (!columns.is_renamed("messages")) {
    if (columns.find("input_ids")) return {.tokens = read_ready_tokens(columns)};
    if (columns.find("chosen") && columns.find("rejected")) refuse_other_task(columns, Task::sft);
  }
  return messages ? chat_example(read_conversation(messages.structure()), columns) : read_pair(columns);
}

}  // namespace

Example chat_example(Conversation conversation, const Columns& columns) {
  Json& messages = conversation.messages;
  const std::string system = find_system(columns);
  if (!trim(system).empty() && !messages.empty() && !has_role(messages.front(), "system")) {
    messages.insert(messages.begin(), make_message("system", system));
  }
  const bool bare_tools = conversation.is_sharegpt || (!columns.find("tools") && columns.find("functions"));
  Example example;
  for (const Json& message : messages) {
    const Json& content = message.at("content");
    if (!content.is_string() || !trim(content.get_ref<const std::string&>()).empty()) continue;
    example.notices.add(Notice::empty_prompt, has_role(message, "user"));
    example.notices.add(Notice::empty_answer, has_role(message, "assistant") && !message.contains("tool_calls"));
  }
  example.chat = Chat{std::move(messages), read_tools(columns.find("tools", {"functions"}).structure(), bare_tools)};
  return example;
}

std::string prompt_text(const Columns& columns) {
  return join_paragraphs(find_prompt(columns).text(), find_input(columns).text());
}

Json exchange_messages(std::string_view prompt, const Columns& columns) {
  Json messages = read_history(columns.find("history"));
  messages.push_back(make_message("user", prompt));
  return messages;
}

Example exchange_example(std::string_view prompt, std::string_view separator, std::string_view completion,
                         const Columns& columns) {
  Json messages = exchange_messages(prompt, columns);
  const bool has_history = messages.size() > 1;
  messages.push_back(make_message("assistant", completion));
  Example example = chat_example({.messages = std::move(messages)}, columns);
  if (!has_history) {
    example.passage = Passage{join_paragraphs(find_system(columns), prompt).append(separator), std::string(completion)};
  }
  return example;
}

Example answered_prompt(std::string_view completion, const Columns& columns) {
  // Instructions are written to be framed by a template, and do not lead into their answers.
  const Column prompt = find_prompt(columns);
  const bool is_instruction = prompt && prompt.value == columns.named("instruction").value;
  return exchange_example(prompt_text(columns), is_instruction ? blank_line : "", completion, columns);
}

Example read_example(const Columns& columns, const std::optional<std::string>& written_prompt) {
  if (!written_prompt) return read_by_shape(columns);
  const Column completion = find_completion(columns);
  return completion ? exchange_example(*written_prompt, "", completion.text(), columns) : text_example(*written_prompt);
}

}  // namespace hone::trainer
