#include "worker/trainer/text/turn_marks.hpp"

#include <algorithm>

#include "worker/trainer/text/unicode.hpp"

namespace hone::trainer {
namespace {

constexpr std::string_view first_question = "Qz1";
constexpr std::string_view first_answer = "Az1";
constexpr std::string_view second_question = "Qz2";
constexpr std::string_view second_answer = "Az2";
constexpr std::string_view call_argument = "Cz1";
constexpr std::string_view call_result = "Rz1";

Json say(std::string_view role, std::string_view content) { return {{"role", role}, {"content", content}}; }

bool holds(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

// What follows `from` in `text`, up to `to`. Empty if either is missing.
std::string text_between(std::string_view text, std::string_view from, std::string_view to = {}) {
  if (!holds(text, from)) return {};
  text.remove_prefix(text.find(from) + from.size());
  if (to.empty()) return std::string(text);
  return holds(text, to) ? std::string(text.substr(0, text.find(to))) : std::string();
}

// In whole characters.
std::string shared_start(std::string_view a, std::string_view b) {
  size_t size = std::ranges::mismatch(a, b).in1 - a.begin();
  while (size > 0 && size < a.size() && (a[size] & 0xc0) == 0x80) --size;
  return std::string(a.substr(0, size));
}

// The first thing in `text` that looks like a token: <so>, [so], or else a word.
std::string first_mark(std::string_view text) {
  text = trim_left(text);
  const size_t bracket = text.starts_with('<')   ? text.find('>')
                         : text.starts_with('[') ? text.find(']')
                                                 : std::string_view::npos;
  return std::string(text.substr(0, bracket != std::string_view::npos ? bracket + 1 : text.find_first_of(" \t\n")));
}

void add_mark(std::vector<std::string>& marks, std::string_view mark) {
  if (!mark.empty() && std::ranges::find(marks, mark) == marks.end()) marks.emplace_back(mark);
}

std::vector<jinja::Span> find_marks(std::string_view text, std::span<const std::string> marks) {
  std::vector<jinja::Span> found;
  for (const std::string& mark : marks) {
    for (size_t at = text.find(mark); at != std::string_view::npos; at = text.find(mark, at + mark.size())) {
      found.push_back({at, at + mark.size()});
    }
  }
  std::ranges::sort(found, {}, [](jinja::Span span) { return std::pair(span.begin, span.end); });
  return found;
}

class Prober {
 public:
  Prober(const RenderChat& render, std::span<const std::string> stop_tokens)
      : render_(render), stop_tokens_(stop_tokens) {
    whole_ = two_exchanges();
    if (!whole_.empty()) return;
    lead_.push_back(say("system", "Sz1"));  // Some templates insist on one.
    whole_ = two_exchanges();
  }

  TurnMarks learn() const {
    TurnMarks marks;
    learn_ends(marks);
    learn_openers(marks);
    if (!finds_both_answers(marks)) marks.openers.clear();
    return marks;
  }

 private:
  // The first question and then `rest`. Empty if the template refuses that, as many refuse tools.
  std::string ask(const std::vector<Json>& rest, bool add_generation_prompt = false) const {
    Json messages = lead_;
    messages.push_back(say("user", first_question));
    for (const Json& message : rest) messages.push_back(message);
    try {
      return render_(messages, add_generation_prompt);
    } catch (const Error&) {
      return {};
    }
  }

  std::string two_exchanges() const {
    return ask({say("assistant", first_answer), say("user", second_question), say("assistant", second_answer)});
  }

  static Json call(std::string_view id) {
    Json message = say("assistant", "");
    const Json function{{"name", "f"}, {"arguments", Json::object({{"x", call_argument}})}};
    message["tool_calls"] = Json::array({Json{{"id", id}, {"type", "function"}, {"function", function}}});
    return message;
  }

  std::string after_tool_result(std::string_view id) const {
    Json result = say("tool", call_result);
    result["tool_call_id"] = id;
    return text_between(ask({call(id), result, say("assistant", first_answer)}), call_result, first_answer);
  }

  void learn_ends(TurnMarks& marks) const {
    const std::string to_question = text_between(whole_, first_answer, second_question);
    const std::string to_end = text_between(whole_, second_answer);
    const std::string closing = shared_start(to_question, to_end);
    // Where several marks close a turn, the one that stops generation is its end.
    const auto stop =
        std::ranges::min_element(stop_tokens_, {}, [&](const auto& token) { return closing.find(token); });
    if (stop != stop_tokens_.end() && holds(closing, *stop)) {
      add_mark(marks.ends, *stop);
    } else {
      add_mark(marks.ends, first_mark(to_question));
      add_mark(marks.ends, first_mark(to_end));
    }
    for (const std::string& token : stop_tokens_) add_mark(marks.ends, token);

    if (trim(to_end).empty()) {
      marks.user_opener = first_mark(to_question);
      for (const std::string_view role : {"observation", "tool", "system"}) {
        const std::string text = ask({say("assistant", first_answer), say(role, call_result)});
        add_mark(marks.ends, first_mark(text_between(text, first_answer, call_result)));
      }
      return;
    }
    // A tool call may have an end of its own, as <|eom_id|>.
    const std::string after_call = text_between(ask({call("aaaaaaaaa")}), call_argument);
    if (holds(after_call, "<") && find_marks(after_call, marks.ends).empty()) {
      add_mark(marks.ends, first_mark(after_call.substr(after_call.rfind('<'))));
    }
  }

  void learn_openers(TurnMarks& marks) const {
    const std::string unprompted = text_between(ask({}), first_question);
    const std::string prompted = text_between(ask({}, true), first_question);
    std::string lead_in = shared_start(text_between(whole_, first_question, first_answer),
                                       text_between(whole_, second_question, second_answer));
    if (prompted != unprompted) lead_in = shared_start(lead_in, prompted);

    const std::string closing = shared_start(lead_in, unprompted);
    const std::string_view header = trim(std::string_view(lead_in).substr(closing.size()));
    marks.has_header = !header.empty();
    if (marks.has_header) {
      add_mark(marks.openers, header);
      const size_t header_end = trim_right(lead_in).size();
      marks.padding = lead_in.substr(header_end);
      marks.prefill = prompted != unprompted ? prompted.substr(header_end) : marks.padding;
      // A space belongs to the word after it, and so to the answer.
      marks.padding.erase(marks.padding.find_last_not_of(' ') + 1);
      marks.prefill.erase(marks.prefill.find_last_not_of(' ') + 1);
      return;
    }
    add_mark(marks.openers, trim(closing));
    // What closes a result is the part that does not depend on the call's id.
    const std::string one = after_tool_result("aaaaaaaaa");
    const std::string other = after_tool_result("bbbbbbbbb");
    const auto differs = std::mismatch(one.rbegin(), one.rend(), other.rbegin(), other.rend()).first;
    const std::string after_result(differs.base(), one.end());
    if (find_marks(after_result, marks.ends).empty()) add_mark(marks.openers, trim(after_result));
  }

  bool finds_both_answers(const TurnMarks& marks) const {
    const std::vector<Turn> turns = find_turns(whole_, marks);
    const auto is_only = [&](const Turn& turn, std::string_view answer) {
      const jinja::Span span = turn.spans.front();
      const std::string_view text = std::string_view(whole_).substr(span.begin, span.end - span.begin);
      return holds(text, answer) && !holds(text, first_question) && !holds(text, second_question);
    };
    return turns.size() >= 2 && is_only(turns[turns.size() - 2], first_answer) && is_only(turns.back(), second_answer);
  }

  const RenderChat& render_;
  std::span<const std::string> stop_tokens_;
  Json lead_ = Json::array();
  std::string whole_;
};

}  // namespace

TurnMarks learn_turn_marks(const RenderChat& render, std::span<const std::string> stop_tokens) {
  return Prober(render, stop_tokens).learn();
}

std::vector<Turn> find_turns(std::string_view text, const TurnMarks& marks) {
  const std::vector<jinja::Span> openers = find_marks(text, marks.openers);
  std::vector<Turn> turns;
  for (size_t index = 0; index < openers.size(); ++index) {
    const bool is_last = index + 1 == openers.size();
    const size_t limit = is_last ? text.size() : openers[index + 1].begin;
    if (limit < openers[index].end) continue;
    std::string_view rest = text.substr(openers[index].end, limit - openers[index].end);
    rest.remove_prefix(rest.starts_with(marks.prefill) ? marks.prefill.size()
                                                       : shared_start(rest, marks.padding).size());

    const size_t begin = limit - rest.size();
    if (const std::vector<jinja::Span> ends = find_marks(rest, marks.ends); !ends.empty()) {
      turns.push_back({.spans = {{begin, begin + ends.front().end}}, .ended = true});
    } else if (!trim(rest).empty() && (marks.has_header || is_last)) {
      // Without a header, two openers in a row are two questions or two results.
      turns.push_back({.spans = {{begin, limit}}});
    }
  }
  return turns;
}

std::vector<Turn> turns_of_blocks(const jinja::Rendering& rendering, const TurnMarks& marks) {
  const std::string_view text = rendering.text;
  std::vector<Turn> turns;
  for (jinja::Span block : rendering.generated) {
    const size_t done = turns.empty() ? 0 : turns.back().spans.back().end;
    if (block.end <= done) continue;  // It holds only the end token that the block before it was given.
    block.begin = std::max(block.begin, done);
    const std::string_view gap = text.substr(done, block.begin - done);
    if (turns.empty() || turns.back().ended || !find_marks(gap, marks.ends).empty() ||
        !find_marks(gap, marks.openers).empty()) {
      turns.emplace_back();
    }
    const std::string_view inside = trim_right(text.substr(block.begin, block.end - block.begin));
    const std::string_view after = trim_left(text.substr(block.end));
    Turn& turn = turns.back();
    turn.ended = std::ranges::any_of(marks.ends, [&](const std::string& end) { return inside.ends_with(end); });
    for (const std::string& end : marks.ends) {
      if (turn.ended || !after.starts_with(end)) continue;
      block.end = text.size() - after.size() + end.size();
      turn.ended = true;
    }
    turn.spans.push_back(block);
  }
  return turns;
}

}  // namespace hone::trainer
