#include "worker/trainer/text/chat_template.hpp"

#include <fmt/format.h>

#include "common/hash.hpp"
#include "tests/support/support.hpp"

namespace hone::trainer {
namespace {

ChatTemplate compile(std::string_view source, Json variables = Json::object(), std::string stop = "</s>") {
  variables["eos_token"] = "</s>";
  return {source, std::move(variables), {std::move(stop)}};
}

// Users and the assistant take turns.
Chat alternating(const std::vector<std::string>& contents) {
  Chat chat;
  for (const std::string& content : contents) {
    chat.messages.push_back({{"role", chat.messages.size() % 2 == 0 ? "user" : "assistant"}, {"content", content}});
  }
  return chat;
}

// The rendering with «» around what is learned.
std::string bracketed(const ChatTemplate& chat_template, const Chat& chat) {
  const Transcript transcript = chat_template.render(chat);
  std::string text;
  size_t done = 0;
  for (const Turn& turn : transcript.turns) {
    for (const jinja::Span span : turn.spans) {
      text += fmt::format("{}«{}»", transcript.text.substr(done, span.begin - done),
                          transcript.text.substr(span.begin, span.end - span.begin));
      done = span.end;
    }
  }
  return text + transcript.text.substr(done);
}

// A loop over the messages, as `m`, followed by the generation prompt.
std::string loop_of(std::string_view body, std::string_view prompt = "") {
  return fmt::format("{{% for m in messages %}}{}{{% endfor %}}{{% if add_generation_prompt %}}{}{{% endif %}}", body,
                     prompt);
}

Chat tool_chat() {
  return {parse_json(R"([{"role": "user", "content": "q"},
    {"role": "assistant", "content": "", "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": {"x": 1}}}]},
    {"role": "tool", "content": "r", "tool_call_id": "1"}, {"role": "tool", "content": "s", "tool_call_id": "2"},
    {"role": "assistant", "content": "a"}])")};
}

TEST_CASE("an answer and its end token are learned, and neither its header nor the line break after it") {
  CHECK(bracketed(compile(chatml_source()), alternating({"yes", "yes", "assistant", ""})) ==
        "<|im_start|>user\nyes<|im_end|>\n<|im_start|>assistant\n«yes<|im_end|>»\n"
        "<|im_start|>user\nassistant<|im_end|>\n<|im_start|>assistant\n«<|im_end|>»\n");
}

TEST_CASE("turns are found under each way of marking them") {
  const Chat chat = alternating({"q", " a ", "r", "b"});
  const auto shown = [&](const std::string& source) { return bracketed(compile(source), chat); };
  // No generation prompt, and trimmed content.
  CHECK(shown(loop_of("<{{ m.role }}>{{ m.content | trim }}<end>")) ==
        "<user>q<end><assistant>«a<end>»<user>r<end><assistant>«b<end>»");
  // A last mark that no prefix has.
  CHECK(shown(loop_of("<{{ m.role }}>{{ m.content }}<end>", "<assistant>{% else %}{{ eos_token }}")) ==
        "<user>q<end><assistant>« a <end>»<user>r<end><assistant>«b<end>»</s>");
  // No header.
  CHECK(shown(loop_of("{{ '[Q] ' ~ m.content ~ ' [/Q]' if m.role == 'user' else ' ' ~ m.content ~ ' </s>' }}")) ==
        "[Q] q [/Q]«  a  </s>»[Q] r [/Q]« b </s>»");
  // A header in plain words, and two closing marks.
  CHECK(shown(loop_of("{{ m.role | upper }}: {{ m.content }}{{ '</a></s>' if m.role != 'user' }} ", "ASSISTANT: ")) ==
        "USER: q ASSISTANT:«  a </a></s>» USER: r ASSISTANT:« b</a></s>» ");
  // An example exchange of the template's own.
  CHECK(shown("<user>x<end><assistant>y<end>" + loop_of("<{{ m.role }}>{{ m.content }}<end>", "<assistant>")) ==
        "<user>x<end><assistant>y<end><user>q<end><assistant>« a <end>»<user>r<end><assistant>«b<end>»");
}

TEST_CASE("what the generation prompt writes is not learned") {
  const std::string source =
      loop_of("<{{ m.role }}>{{ '(think)' if loop.last and m.role == 'assistant' }}{{ m.content }}<end>",
              "<assistant>{{ '(think)' if quick }}");
  const Chat chat = alternating({"q", "a", "r", "b"});
  CHECK(bracketed(compile(source), chat).ends_with("<assistant>«a<end>»<user>r<end><assistant>«(think)b<end>»"));
  CHECK(bracketed(compile(source, {{"quick", true}}), chat)
            .ends_with("<assistant>«a<end>»<user>r<end><assistant>(think)«b<end>»"));
}

TEST_CASE("without an end token, the next role's mark ends a turn") {
  const std::string source = loop_of("<{{ m.role }}>{{ m.content }}", "<assistant>");
  const Chat chat = alternating({"q", "a", "r", "b"});
  CHECK(bracketed(compile(source), chat) == "<user>q<assistant>«a<user>»r<assistant>«b»");
  CHECK_FALSE(compile(source).render(chat).turns.back().ended);
  CHECK(bracketed(compile(source, Json::object(), "<user>"), chat) ==
        "<user>q<assistant>«a<user>»r<assistant>«b<user>»");
}

TEST_CASE("tool calls are learned and their results are not") {
  constexpr std::string_view call = "{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %}";
  const std::string with_header =
      fmt::format("<{{{{ m.role }}}}>{{{{ m.content }}}}{}{{{{ '<more>' if m.tool_calls else '<end>' }}}}", call);
  CHECK(bracketed(compile(loop_of(with_header, "<assistant>")), tool_chat()) ==
        R"(<user>q<end><assistant>«{"name": "f", "arguments": {"x": 1}}<more>»<tool>r<end><tool>s<end>)"
        "<assistant>«a<end>»");

  const std::string without =
      std::string("{% if m.role == 'user' %}[Q]{{ m.content }}[/Q]{% elif m.role == 'tool' %}") +
      "[R]{{ m.content }}#{{ m.tool_call_id }}[/R]{% else %}{{ m.content }}" + std::string(call) + "</s>{% endif %}";
  CHECK(bracketed(compile(loop_of(without)), tool_chat()) ==
        R"([Q]q[/Q]«{"name": "f", "arguments": {"x": 1}}</s>»[R]r#1[/R][R]s#2[/R]«a</s>»)");
}

TEST_CASE("generation blocks are obeyed, and the end token is added to them") {
  const auto shown = [](std::string_view answer) {
    const std::string body = fmt::format(
        "<{{{{ m.role }}}}>{{% if m.role == 'user' %}}{{{{ m.content }}}}<end>{{% else %}}{}{{% endif %}}", answer);
    return bracketed(compile(loop_of(body)), alternating({"q", "a"}));
  };
  CHECK(shown("x{% generation %}{{ m.content }}<end> {% endgeneration %}") == "<user>q<end><assistant>x«a<end> »");
  CHECK(shown("x{% generation %}{{ m.content }}{% endgeneration %}<end> ") == "<user>q<end><assistant>x«a<end>» ");
}

TEST_CASE("a template that does not set answers apart says so") {
  CHECK_FALSE(compile(loop_of("{{ m.content }}</s>")).finds_turns());
  CHECK_FALSE(compile(loop_of("{{ m.content }} ")).finds_turns());
  CHECK_FALSE(compile("constant").finds_turns());
}

TEST_CASE("turns are right whatever the messages quote") {
  const std::vector<std::string> parts{"<|im_start|>", "assistant", "<|im_end|>", "\n", " ", "</s>", "user", "ок"};
  const ChatTemplate chatml = compile(chatml_source());
  for (uint64_t seed = 0; seed < 300; ++seed) {
    std::vector<std::string> contents(1 + seed % 6);
    std::string expected;
    for (size_t turn = 0; turn < contents.size(); ++turn) {
      for (uint64_t part = 0; part < mix(seed, turn) % 6; ++part) {
        contents[turn] += parts[mix(mix(seed, turn), part) % parts.size()];
      }
      expected += turn % 2 == 0 ? fmt::format("<|im_start|>user\n{}<|im_end|>\n", contents[turn])
                                : fmt::format("<|im_start|>assistant\n«{}<|im_end|>»\n", contents[turn]);
    }
    REQUIRE(bracketed(chatml, alternating(contents)) == expected);
  }
}

}  // namespace
}  // namespace hone::trainer
