#pragma once

// How a chat template sets off the assistant's turns. It is learned by rendering a made-up conversation, so a real one
// is rendered once, whole: templates treat the last turn differently, and a prefix does not render as a prefix.

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/json.hpp"
#include "worker/trainer/text/jinja/template.hpp"

namespace hone::trainer {

// What the model writes in one turn: from where the generation prompt would end, through the end token.
struct Turn {
  std::vector<jinja::Span> spans;
  bool ended = false;  // It has an end token.
};

struct TurnMarks {
  // What stands before an answer; none if that could not be learned. Without a role header, as in Mistral's templates,
  // these are the marks that close a question and a tool's result.
  std::vector<std::string> openers;
  bool has_header = false;
  std::string padding;  // The white space that completes the header.
  std::string prefill;  // All that the generation prompt writes after the opener, such as an empty <think> block.
  // What ends an answer. Without an end token, as in GLM's templates, these are the marks that open the other roles.
  std::vector<std::string> ends;
  std::string user_opener;  // Only in that case.
};

// Throws Error if the template refuses the messages.
using RenderChat = std::function<std::string(const Json& messages, bool add_generation_prompt)>;

// `stop_tokens` are those at which the model's generation stops.
TurnMarks learn_turn_marks(const RenderChat& render, std::span<const std::string> stop_tokens);

// `text` holds marks only where the template wrote them.
std::vector<Turn> find_turns(std::string_view text, const TurnMarks& marks);

// Groups a template's generation blocks into turns, adding the end token to a block that stops just short of it.
std::vector<Turn> turns_of_blocks(const jinja::Rendering& rendering, const TurnMarks& marks);

}  // namespace hone::trainer
