#include "worker/trainer/data/example.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/words.hpp"
#include "worker/trainer/data/conversation.hpp"
#include "worker/trainer/text/unicode.hpp"

namespace hone::trainer {
namespace {

constexpr std::string_view blank_line = "\n\n";

Column find_messages(const Columns& columns) { return columns.find("messages", {"conversations", "conversation"}); }

Column find_prompt(const Columns& columns) {
  return columns.find("prompt", {"instruction", "question", "query", "problem", "user", "human"});
}

Column find_completion(const Columns& columns) {
  return columns.find("completion", {"response", "output", "answer", "target", "solution", "reply", "assistant"});
}

std::string find_system(const Columns& columns) { return columns.find("system", {"system_prompt"}).text(); }

std::string join_paragraphs(std::string_view first, std::string_view second) {
  if (trim(second).empty()) return std::string(first);
  return trim(first).empty() ? std::string(second) : fmt::format("{}{}{}", first, blank_line, second);
}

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

// `separator` stands between the two when there is no template.
Example exchange_example(std::string_view prompt, std::string_view separator, std::string_view completion,
                         const Columns& columns) {
  Json messages = read_history(columns.find("history"));
  const bool has_history = !messages.empty();
  messages.push_back(make_message("user", prompt));
  messages.push_back(make_message("assistant", completion));
  Example example = chat_example({.messages = std::move(messages)}, columns);
  if (!has_history) {
    example.passage = Passage{join_paragraphs(find_system(columns), prompt).append(separator), std::string(completion)};
  }
  return example;
}

Json as_messages(const Json& value, std::string_view role, const Column& column) {
  if (value.is_array()) return value;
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

Error unknown_shape(const Columns& columns) {
  return {FailureClass::bad_data,
          fmt::format("no prompt and completion can be told in a row with {}", columns.describe()),
          "name them, as in data.columns: {prompt: question, completion: answer}, or give the row messages or text"};
}

Example read_pair(const Columns& columns) {
  const Column prompt = find_prompt(columns);
  const Column input = columns.find("input", {"context"});
  const Column completion = find_completion(columns);
  if (!prompt && !completion && columns.find("text")) return text_example(columns.find("text").text());
  if (!completion || (!prompt && !input)) throw unknown_shape(columns);
  if (prompt && (prompt.value->is_structured() || completion.value->is_object())) {
    return continued_chat(as_messages(*prompt.value, "user", prompt), completion, columns);
  }
  // Instructions are written to be framed by a template, and do not lead into their answers.
  const bool is_instruction = prompt && prompt.value == columns.named("instruction").value;
  return exchange_example(join_paragraphs(prompt.text(), input.text()), is_instruction ? blank_line : "",
                          completion.text(), columns);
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
    if (columns.find("chosen") && columns.find("rejected")) {
      throw Error(FailureClass::bad_data, "the row is a preference pair, and the job is supervised fine-tuning",
                  "to learn the chosen answers, set data.columns: {completion: chosen}");
    }
  }
  return messages ? chat_example(read_conversation(messages.structure()), columns) : read_pair(columns);
}

}  // namespace

ExampleReader::ExampleReader(const DataSpec& spec) : renames_(spec.columns) {
  const std::vector<std::string> roles{"prompt", "input", "completion", "system", "messages",
                                       "tools",  "text",  "input_ids",  "labels"};
  for (const auto& [role, name] : renames_) {
    if (std::ranges::find(roles, role) != roles.end()) continue;
    throw Error(FailureClass::bad_config, fmt::format("data.columns has the unknown key {}", excerpt(role)),
                fmt::format("put the file's column after one of {}", fmt::join(roles, ", ")));
  }
  if (!spec.prompt_template) return;
  try {
    prompt_template_.emplace(*spec.prompt_template);
  } catch (const Error& error) {
    throw error.at("data.prompt_template");
  }
  try {
    constant_prompt_ = prompt_template_->render(Json::object()).text;
  } catch (const Error&) {
    constant_prompt_.reset();  // It needs a column, which is all that this was to find out.
  }
}

Example ExampleReader::read_templated(const Json& row, const Columns& columns) const {
  Json variables = row;
  for (Json& value : variables) {
    if (value.is_null()) value = "";  // Jinja would write "None".
  }
  if (!variables.contains("row")) variables["row"] = Json(variables);
  std::string prompt;
  try {
    prompt = prompt_template_->render(variables).text;
  } catch (const Error& error) {
    throw error.at("data.prompt_template");
  }
  const Column completion = find_completion(columns);
  Example example = completion ? exchange_example(prompt, "", completion.text(), columns) : text_example(prompt);
  example.notices.add(Notice::constant_prompt, prompt == constant_prompt_);
  return example;
}

Example ExampleReader::read(const Json& row) const {
  const Columns columns(row, renames_);
  Example example = prompt_template_ ? read_templated(row, columns) : read_by_shape(columns);
  example.notices.add(Notice::column_missing, columns.lacks_renamed());
  return example;
}

}  // namespace hone::trainer
