#include "worker/trainer/data/conversation.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <deque>

#include "common/words.hpp"
#include "worker/trainer/data/columns.hpp"
#include "worker/trainer/text/unicode.hpp"

namespace hone::trainer {
namespace {

struct RoleName {
  std::string_view given;
  std::string_view role;
};

constexpr auto role_names = std::to_array<RoleName>({
    {"system", "system"},
    {"developer", "developer"},
    {"user", "user"},
    {"human", "user"},
    {"assistant", "assistant"},
    {"gpt", "assistant"},
    {"chatgpt", "assistant"},
    {"model", "assistant"},
    {"bot", "assistant"},
    {"ai", "assistant"},
    {"function_call", "function_call"},
    {"tool", "tool"},
    {"function", "tool"},
    {"function_response", "tool"},
    {"ipython", "ipython"},
    {"observation", "observation"},
});

std::string read_role(const Json& given) {
  if (!given.is_string()) {
    throw Error(FailureClass::bad_data, "it has no role", R"(write it as {"role": "user", "content": "..."})");
  }
  const std::string name = ascii_lowercase(trim(given.get_ref<const std::string&>()));
  const auto* found = std::ranges::find(role_names, name, &RoleName::given);
  if (found != role_names.end()) return std::string(found->role);
  throw Error(FailureClass::bad_data, fmt::format("the role {} is unknown", excerpt(name)),
              "use system, user, assistant or tool");
}

bool is_text_part(const Json& part) { return part.is_string() || (part.contains("text") && part["text"].is_string()); }

Json read_content(const Json& content, bool is_result) {
  if (content.is_null()) return "";
  if (content.is_primitive()) return Column{"content", &content}.text();
  // A tool's result may be any JSON, which the template writes in its own way.
  const auto is_typed_text = [](const Json& part) { return part.contains("type") && is_text_part(part); };
  if (is_result && (content.is_object() || content.empty() || !std::ranges::all_of(content, is_typed_text))) {
    return content;
  }
  std::string text;
  for (const Json& part : content.is_array() ? content : Json::array({content})) {
    if (!is_text_part(part)) {
      throw Error(FailureClass::bad_data,
                  fmt::format("its content has a part that is not text: {}", excerpt(dump_json(part))),
                  "keep only text parts");
    }
    text += (part.is_string() ? part : part["text"]).get_ref<const std::string&>();
  }
  return text;
}

// Tables of data sets write null for every key that some other row has; templates ask whether a key is there.
Json without_nulls(const Json& object) {
  Json kept = Json::object();
  for (auto item = object.begin(); item != object.end(); ++item) {
    if (!item->is_null()) kept[item.key()] = *item;
  }
  return kept;
}

// Templates read an answer's reasoning under either of two names; transformers fills in both.
void alias_reasoning(Json& message) {
  for (const char* key : {"reasoning_content", "thinking", "reasoning"}) {
    if (!message.contains(key)) continue;
    const Json reasoning = message[key];
    message["reasoning_content"] = reasoning;
    if (!message.contains("thinking")) message["thinking"] = reasoning;
    return;
  }
}

Json as_list(Json value) {
  if (value.is_array()) return value;
  return value.is_null() ? Json::array() : Json::array({std::move(value)});
}

class ConversationReader {
 public:
  void add(const Json& given) {
    if (!given.is_object()) {
      throw Error(FailureClass::bad_data, "it is not an object", R"(write it as {"role": "user", "content": "..."})");
    }
    Json message = without_nulls(given);
    const bool is_sharegpt = !message.contains("role") && message.contains("from");
    result_.is_sharegpt |= is_sharegpt;
    std::string role = read_role(take(message, is_sharegpt ? "from" : "role"));
    Json content = take(message, message.contains("content") ? "content"
                                 : message.contains("value") ? "value"
                                                             : "text");
    Json calls = take(message, "tool_calls");
    if (calls.is_null()) calls = take(message, "function_call");
    if (role == "function_call") {
      role = "assistant";
      calls = std::exchange(content, nullptr);
    }
    // GLM's own rows use `observation` too, after calls that are plain content, and its template wants the name kept.
    if (role == "observation" && (is_sharegpt || !open_calls_.empty())) role = "tool";

    Json result{{"role", role}, {"content", read_content(content, role == "tool" || role == "ipython")}};
    if (calls = read_calls(calls); !calls.empty()) result["tool_calls"] = std::move(calls);
    result.update(message);
    alias_reasoning(result);
    if (result.contains("tools")) result["tools"] = Column{"tools", &message["tools"]}.structure();
    if (role == "tool" && !open_calls_.empty()) {
      if (!result.contains("tool_call_id")) result["tool_call_id"] = open_calls_.front();
      open_calls_.pop_front();
    }
    result_.messages.push_back(std::move(result));
  }

  Conversation finish() { return std::move(result_); }

 private:
  static Json take(Json& message, const char* key) {
    if (!message.contains(key)) return nullptr;
    Json value = std::move(message[key]);
    message.erase(key);
    return value;
  }

  Json read_calls(const Json& given) {
    Json calls = as_list(Column{"the tool call", &given}.structure());
    if (!calls.empty()) open_calls_.clear();
    for (Json& call : calls) {
      if (!call.contains("function")) call = Json{{"type", "function"}, {"function", call}};
      call = without_nulls(call);
      if (!call["function"].contains("name") || !call["function"]["name"].is_string()) {
        throw Error(FailureClass::bad_data, "a tool call names no function",
                    R"(write it as {"name": "...", "arguments": {...}})");
      }
      // Nine letters and digits, since Mistral's templates take no other.
      if (!call.contains("id")) call["id"] = fmt::format("call{:05}", ++calls_numbered_);
      open_calls_.push_back(call["id"]);
      Json& function = call["function"];
      if (!function.contains("arguments")) function["arguments"] = take(function, "parameters");
      Json& arguments = function["arguments"];
      arguments = Column{"arguments", &arguments}.structure();
      if (arguments.is_null()) arguments = Json::object();
    }
    return calls;
  }

  Conversation result_;
  std::deque<Json> open_calls_;  // The ids of calls that have no result yet.
  int calls_numbered_ = 0;
};

}  // namespace

Conversation read_conversation(const Json& messages) {
  if (!messages.is_array()) {
    throw Error(FailureClass::bad_data, "the messages are not a list",
                R"(write [{"role": "user", "content": "..."}, ...])");
  }
  ConversationReader reader;
  for (size_t index = 0; index < messages.size(); ++index) {
    try {
      reader.add(messages[index]);
    } catch (const Error& error) {
      throw error.at(fmt::format("message {}", index + 1));
    }
  }
  return reader.finish();
}

Json read_tools(Json tools, bool wrap) {
  tools = as_list(std::move(tools));
  for (Json& tool : tools) {
    tool = Column{"tools", &tool}.structure();
    if (!tool.is_object()) {
      throw Error(FailureClass::bad_data, "a tool is not a JSON object",
                  R"(write it as {"type": "function", "function": {"name": "...", "parameters": {...}}})");
    }
    if (wrap && !tool.contains("function")) tool = Json{{"type", "function"}, {"function", tool}};
  }
  return tools.empty() ? Json() : tools;
}

Json make_message(std::string_view role, std::string_view content) { return {{"role", role}, {"content", content}}; }

}  // namespace hone::trainer
