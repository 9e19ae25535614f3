#include "worker/trainer/generation/wording.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>

#include "worker/trainer/data/conversation.hpp"

namespace hone::trainer {
namespace {

bool is_token_id(const Json& id) { return id.is_number_unsigned() && id <= std::numeric_limits<int32_t>::max(); }

std::string text_field(const Json& prompt, const char* key) {
  if (prompt.at(key).is_string()) return prompt.at(key);
  throw Error(FailureClass::bad_data, fmt::format("`{}` is not a string", key), "put its text in quotes");
}

Chat chat_of(const Json& prompt) {
  Chat chat{.tools = read_tools(prompt.value("tools", Json()), false)};
  if (prompt.contains("messages")) chat.messages = read_conversation(prompt["messages"]).messages;
  if (!prompt.contains("messages")) chat.messages.push_back(make_message("user", text_field(prompt, "prompt")));
  // So that a file of training rows serves as it is.
  if (!chat.messages.empty() && has_role(chat.messages.back(), "assistant"))
    chat.messages.erase(chat.messages.size() - 1);
  if (chat.messages.empty()) throw Error(FailureClass::bad_data, "there is no message to answer", "add the user's");
  if (prompt.contains("system") && !has_role(chat.messages.front(), "system"))
    chat.messages.insert(chat.messages.begin(), make_message("system", text_field(prompt, "system")));
  return chat;
}

}  // namespace

std::vector<int32_t> eos_ids_in(const Json& config) {
  std::vector<int32_t> ids;
  if (!config.contains("eos_token_id")) return ids;
  for (const Json& id : config["eos_token_id"]) {
    if (is_token_id(id)) ids.push_back(id);
  }
  return ids;
}

Wording::Wording(const fs::path& model_folder, const std::optional<std::string>& chat_template,
                 const Json& template_args) {
  for (const char* name : {"config.json", "generation_config.json"}) {
    if (!fs::exists(model_folder / name)) continue;
    for (const int32_t id : eos_ids_in(read_json_file(model_folder / name))) end_ids_.insert(id);
  }
  try {
    text_ = ModelText::load(model_folder);
  } catch (const Error&) {
    no_text_ = std::current_exception();
    return;
  }
  if (text_->eos_id) end_ids_.insert(*text_->eos_id);
  if (!chat_template) return;
  Json variables = text_->special_tokens;
  variables.update(template_args);
  try {
    template_.emplace(*chat_template, std::move(variables), text_->stop_tokens);
  } catch (const Error& error) {
    throw error.at("the chat template");
  }
  for (const std::string& mark : template_->end_marks()) {
    const std::optional<int32_t> id = text_->tokenizer.find(mark);
    if (id && text_->tokenizer.is_added(*id)) {
      end_ids_.insert(*id);
    } else {
      end_marks_.push_back(mark);
    }
  }
}

std::vector<int32_t> Wording::tokenize(std::string_view text) const {
  WordCache cache;
  std::vector<int32_t> ids;
  for (const Token& token : text_.value().tokenizer.encode(text, cache)) ids.push_back(token.id);
  return ids;
}

std::vector<int32_t> Wording::encode(const Json& prompt) const {
  if (prompt.contains("input_ids")) {
    const Json& ids = prompt["input_ids"];
    if (ids.is_array() && std::all_of(ids.begin(), ids.end(), is_token_id)) return ids.get<std::vector<int32_t>>();
    throw Error(FailureClass::bad_data, "`input_ids` is not a list of token ids", "give whole numbers from 0 up");
  }
  if (!prompt.contains("messages") && !prompt.contains("prompt"))
    throw Error(FailureClass::bad_data, "it is not an object with `messages`, `prompt` or `input_ids`", "add one");
  if (!text_) std::rethrow_exception(no_text_);
  // The template writes BOS itself where the model wants one.
  if (template_) return tokenize(template_->render_prompt(chat_of(prompt)));
  if (prompt.contains("messages") || prompt.contains("system")) {
    throw Error(FailureClass::bad_data, "a conversation needs a chat template, and there is none",
                "set --chat-template to chatml or to a Jinja file, or give the prompt alone");
  }
  std::vector<int32_t> ids = tokenize(text_field(prompt, "prompt"));
  const std::vector<int32_t>& opening = text_->tokenizer.frame().before;
  if (std::ranges::mismatch(opening, ids).in1 != opening.end()) ids.insert(ids.begin(), opening.begin(), opening.end());
  return ids;
}

size_t Wording::find_end_mark(std::string_view text) const {
  size_t first = std::string_view::npos;
  for (const std::string& mark : end_marks_) first = std::min(first, text.find(mark));
  return first;
}

bool Wording::has_ended(std::span<const int32_t> answer) const {
  if (!answer.empty() && end_ids_.contains(answer.back())) return true;
  return std::ranges::any_of(end_marks_, [&](const std::string& mark) {
    // No token is shorter than a byte.
    return spell(answer.last(std::min(answer.size(), mark.size())), false).find(mark) != std::string::npos;
  });
}

std::string Wording::spell(std::span<const int32_t> ids, bool starts_text) const {
  return text_ ? text_->tokenizer.decode(ids, starts_text) : fmt::to_string(fmt::join(ids, " "));
}

std::string Wording::spell_answer(std::span<const int32_t> answer) const {
  const auto end = std::ranges::find_if(answer, [this](int32_t id) { return end_ids_.contains(id); });
  // A turn starts a text of its own, but a completion keeps the space before its first word.
  const std::string text = spell({answer.begin(), end}, template_.has_value());
  return text.substr(0, find_end_mark(text));
}

}  // namespace hone::trainer
