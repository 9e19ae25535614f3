#pragma once

// What a row means, before any tokenizer or chat template is involved.

#include <map>
#include <optional>
#include <string>

#include "proto/spec/spec.hpp"
#include "worker/trainer/data/notices.hpp"
#include "worker/trainer/data/ready_tokens.hpp"
#include "worker/trainer/text/chat_template.hpp"

namespace hone::trainer {

// Text with no template: the model learns the completion. A `text` row is all completion.
struct Passage {
  std::string prompt;
  std::string completion;
};

// A prompt with its completion has both a chat and a passage; whether there is a template decides between them.
struct Example {
  std::optional<Tokens> tokens;
  std::optional<Chat> chat;
  std::optional<Passage> passage;
  Notices notices;
};

class ExampleReader {
 public:
  // Throws Error(bad_config) for a fault in data.columns or data.prompt_template.
  explicit ExampleReader(const DataSpec& spec);

  // Throws Error(bad_data).
  Example read(const Json& row) const;

 private:
  Example read_templated(const Json& row, const Columns& columns) const;

  std::map<std::string, std::string> renames_;
  std::optional<jinja::Template> prompt_template_;
  std::optional<std::string> constant_prompt_;  // What that writes for a row with no columns.
};

}  // namespace hone::trainer
