#include "worker/trainer/text/normalizer.hpp"

#include <algorithm>

#include "worker/trainer/text/pattern.hpp"
#include "worker/trainer/text/unicode.hpp"

namespace hone::trainer {
namespace {

// Appends `part` in form C. The characters that change share one source; those around them keep their own.
void append_composed(const Aligned& input, Range part, Aligned& output) {
  const std::string composed = compose(input.view(part));
  std::string_view changed = composed;
  if (changed == input.view(part)) {
    output.append(input, part);
    return;
  }
  // Both sides keep at least a character, so that what is written has a source.
  const auto can_skip = [&](Character a, Character b) {
    return a.code == b.code && a.bytes < part.size() && a.bytes < changed.size();
  };
  const Range whole = part;
  while (can_skip(first_character(changed), first_character(input.view(part)))) {
    part.begin += first_character(changed).bytes;
    changed.remove_prefix(first_character(changed).bytes);
  }
  while (can_skip(last_character(changed), last_character(input.view(part)))) {
    part.end -= last_character(changed).bytes;
    changed.remove_suffix(last_character(changed).bytes);
  }
  output.append(input, {whole.begin, part.begin});
  output.append(changed, input.source(part));
  output.append(input, {part.end, whole.end});
}

// Nothing joins an ASCII character from the left, so each run of other characters is composed with the one before it.
Aligned to_form_c(const Aligned& input) {
  const auto is_ascii = [](char c) { return (c & 0x80) == 0; };
  const auto begin = input.text.begin();
  const auto end = input.text.end();
  Aligned output;
  output.reserve(input.text.size());
  for (auto done = begin; done != end;) {
    auto run = std::find_if_not(done, end, is_ascii);
    const auto run_end = std::find_if(run, end, is_ascii);
    if (run != done && run != end) --run;
    output.append(input, make_range(done - begin, run - begin));
    if (run != end) append_composed(input, make_range(run - begin, run_end - begin), output);
    done = run_end;
  }
  return output;
}

Aligned with_prefix(const Aligned& input, std::string_view prefix) {
  Aligned output;
  if (input.text.empty()) return output;
  output.append(prefix, input.sources.front());
  output.append(input, input.all());
  return output;
}

Aligned with_replacements(const Aligned& input, const Pattern& pattern, std::string_view replacement) {
  std::vector<Range> matches;
  pattern.find_all(input.text, matches);
  Aligned output;
  output.reserve(input.text.size() + matches.size() * replacement.size());
  uint32_t done = 0;
  for (const Range match : matches) {
    output.append(input, {done, match.begin});
    output.append(replacement, input.source(match));
    done = match.end;
  }
  output.append(input, {done, input.all().end});
  return output;
}

}  // namespace

Normalizer::Normalizer(const Section& section) {
  for (const Section* step : steps_of(section, "normalizers")) {
    const std::string type = type_of(*step);
    if (type == "NFC") {
      steps_.emplace_back(to_form_c);
    } else if (type == "Prepend") {
      steps_.emplace_back(
          [prefix = step->at("prepend").get<std::string>()](const Aligned& text) { return with_prefix(text, prefix); });
    } else if (type == "Replace") {
      steps_.emplace_back([pattern = Pattern::from(step->at("pattern")),
                           content = step->at("content").get<std::string>()](const Aligned& text) {
        return with_replacements(text, pattern, content);
      });
    } else {
      throw unsupported("the normalizer", type);
    }
  }
}

Aligned Normalizer::apply(Aligned text) const {
  for (const auto& step : steps_) text = step(text);
  return text;
}

}  // namespace hone::trainer
