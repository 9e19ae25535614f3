#include "worker/trainer/data/notices.hpp"

#include <fmt/format.h>

#include "common/error.hpp"
#include "common/words.hpp"
#include "worker/trainer/data/records.hpp"

namespace hone::trainer {
namespace {

struct NoticeWording {
  std::string_view cause;  // {0} is "3 rows", and {1} the length limit.
  std::string_view fix;
};

// In the order of the enumeration.
constexpr std::array<NoticeWording, notice_kinds> notice_wordings{{
    {"{0} cut to {1} tokens", "raise data.max_length, up to the model's context, or set data.overlong to drop"},
    {"{0} dropped for having more than {1} tokens", "raise data.max_length, up to the model's context, to keep them"},
    {"{0} with nothing to learn", "check that each has an answer, and that it starts within data.max_length"},
    {"{0} with an empty prompt or user message", "check that its text is under `content`, or in the prompt's column"},
    {"{0} with an empty answer, which teaches the model to say nothing", "fill in the answers, or remove those rows"},
    {"data.columns names a column that is missing from {0}", "correct the name, unless only some rows have it"},
    {"the chat template leaves out the tool calls of {0}",
     "set data.chat_template to a template that writes tool_calls, or put the calls in the messages' content"},
    {"the chat template leaves out the tools of {0}",
     "set data.chat_template to a template that writes tools, or describe them in a system message"},
    {"the chat template leaves out a message of {0}",
     "see what is kept with `hone check --show`, and set data.chat_template to a template that knows every role"},
    {"an assistant turn of {0} is not learned, since nothing that the chat template writes shows where it starts",
     "put {% generation %} and {% endgeneration %} around assistant turns in the template"},
    {"the chat template ends the last answer of {0} with no end token, so the model does not learn to stop there",
     "set data.chat_template to a template that writes eos_token after each assistant turn"},
    {"data.prompt_template uses no column of {0}", "check the names in it against the file's columns"},
    {"{0} with an empty text", "fill in the texts, or remove those rows"},
    {"only the text of {0} is learned, and not the label", "set task: classification to learn the labels"},
    {"{0} whose two answers have the same tokens, and so teach nothing",
     "remove those rows, or raise data.max_length if the answers differ beyond it"},
    {"the two conversations of {0} differ before their last answers, which alone are compared",
     "end both at the first answer in which they differ"},
}};

}  // namespace

void NoticeTally::add(const Notices& notices, std::string_view file_name, int64_t line) {
  for (size_t kind = 0; kind < notice_kinds; ++kind) {
    if (notices.has(static_cast<Notice>(kind)) && entries_.at(kind).rows++ == 0) {
      entries_.at(kind).first_place = row_place(file_name, line);
    }
  }
}

std::vector<std::string> NoticeTally::warnings(int64_t max_length) const {
  std::vector<std::string> warnings;
  for (size_t kind = 0; kind < notice_kinds; ++kind) {
    const Entry& entry = entries_.at(kind);
    if (entry.rows == 0) continue;
    const NoticeWording& wording = notice_wordings.at(kind);
    const std::string cause = fmt::format(fmt::runtime(wording.cause), counted(entry.rows, "row"), max_length);
    warnings.push_back(
        explain(fmt::format("{} ({}{})", cause, entry.rows > 1 ? "first at " : "", entry.first_place), wording.fix));
  }
  return warnings;
}

}  // namespace hone::trainer
