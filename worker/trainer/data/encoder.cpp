#include "worker/trainer/data/encoder.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "worker/trainer/data/omissions.hpp"
#include "worker/trainer/data/preference.hpp"
#include "worker/trainer/text/unicode.hpp"

namespace hone::trainer {
namespace {

TemplateSources choose_templates(const piped::LocalJob& job, const DataSpec& spec) {
  if (job.template_file) {
    std::string source = read_file(job.template_file->path);
    constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
    if (source.starts_with(byte_order_mark)) source.erase(0, byte_order_mark.size());
    return {.usual = std::move(source)};
  }
  if (spec.chat_template == "none") return {};
  if (spec.chat_template == "chatml") return {.usual = std::string(chatml_source())};
  TemplateSources sources = read_chat_templates(job.model_folder);
  if (!sources.usual) std::swap(sources.usual, sources.for_tools);
  return sources;
}

// A token is learned if any of its bytes lies in one of `spans`, which are in order.
Tokens mark_tokens(std::span<const Token> found, std::span<const jinja::Span> spans) {
  Tokens tokens;
  tokens.ids.reserve(found.size());
  tokens.supervised.reserve(found.size());
  for (const Token& token : found) {
    while (!spans.empty() && spans.front().end <= token.source.begin) spans = spans.subspan(1);
    tokens.ids.push_back(token.id);
    tokens.supervised.push_back(!spans.empty() && spans.front().begin < token.source.end ? 1 : 0);
  }
  return tokens;
}

// For each assistant message, whether it is to be learned: OpenAI's `weight: 0` keeps one as context only.
std::vector<bool> wanted_answers(const Chat& chat) {
  std::vector<bool> wanted;
  for (const Json& message : chat.messages) {
    if (!has_role(message, "assistant")) continue;
    wanted.push_back(!message.contains("weight") || (message["weight"] != 0 && message["weight"] != false));
  }
  return wanted;
}

std::vector<jinja::Span> learned_spans(const Chat& chat, const Transcript& transcript, std::string_view train_on) {
  if (train_on == "all") return {{0, transcript.text.size()}};
  const std::vector<Turn>& turns = transcript.turns;
  std::vector<bool> wanted = wanted_answers(chat);
  if (wanted.size() != turns.size() && std::ranges::count(wanted, false) > 0) {
    throw Error(FailureClass::bad_data,
                fmt::format("the chat template writes {} assistant turns for {} messages, so those with weight 0 "
                            "cannot be told from the rest",
                            turns.size(), wanted.size()),
                "set data.chat_template to a template that writes each message as a turn");
  }
  wanted.resize(turns.size(), true);
  std::vector<jinja::Span> spans;
  for (size_t index = 0; index < turns.size(); ++index) {
    if (!wanted[index]) continue;
    if (train_on == "last") spans.clear();
    spans.insert(spans.end(), turns[index].spans.begin(), turns[index].spans.end());
  }
  return spans;
}

}  // namespace

Encoder::Encoder(const piped::LocalJob& job, const JobSpec& spec)
    : job_(job),
      spec_(spec.data),
      task_(parse_task(spec.task)),
      train_on_(task_ == Task::dpo ? "last" : spec_.train_on),
      prompt_template_(spec_.prompt_template),
      sources_(choose_templates(job, spec_)),
      text_(std::async(std::launch::deferred, [this] { return ModelText::load(job_.model_folder); })),
      default_template_(std::async(std::launch::deferred, [this] { return compile(*sources_.usual); })),
      tool_template_(std::async(std::launch::deferred, [this] { return compile(*sources_.for_tools); })) {
  check_roles(spec_.columns, task_);
}

ChatTemplate Encoder::compile(const std::string& source) const {
  const ModelText& text = text_.get();
  Json variables = text.special_tokens;
  variables.update(spec_.template_args);
  try {
    return {source, std::move(variables), text.stop_tokens};
  } catch (const Error& error) {
    throw error.at(job_.template_file ? job_.template_file->name : "the model's chat template");
  }
}

EncodedRow Encoder::encode(const Json& row, WordCache& cache) const {
  const Columns columns(row, spec_.columns);
  EncodedRow encoded;
  encoded.notices.add(Notice::column_missing, columns.lacks_renamed());
  const std::optional<std::string> written = prompt_template_.write(row, encoded.notices);
  if (task_ == Task::classification) {
    add_labelled(read_labelled(columns, written), cache, encoded);
  } else if (task_ == Task::dpo) {
    for (Example& side : read_preference(columns, written)) add_example(std::move(side), cache, encoded);
  } else {
    add_example(read_example(columns, written), cache, encoded);
  }
  return encoded;
}

void Encoder::add_labelled(Labelled labelled, WordCache& cache, EncodedRow& row) const {
  row.label = std::move(labelled.label);
  row.notices.add(labelled.notices);
  row.parts = std::move(labelled.tokens);
  row.from_text = !labelled.texts.empty();
  for (size_t index = 0; index < labelled.texts.size(); ++index) {
    const Tokenizer& tokenizer = text_.get().tokenizer;
    const Frame& frame = labelled.texts.size() == 1 ? tokenizer.frame() : tokenizer.pair_frames().at(index);
    Tokens& part = row.parts.emplace_back(Tokens{.ids = frame.before,
                                                 .framing = std::ssize(frame.before) + std::ssize(frame.after),
                                                 .closing = std::ssize(frame.after)});
    for (const Token& token : tokenizer.encode(labelled.texts[index], cache)) part.ids.push_back(token.id);
    part.ids.insert(part.ids.end(), frame.after.begin(), frame.after.end());
    part.supervised.resize(part.ids.size());
  }
}

void Encoder::add_example(Example example, WordCache& cache, EncodedRow& row) const {
  row.notices.add(example.notices);
  row.from_text = !example.tokens;
  if (example.tokens) {
    row.parts.push_back(std::move(*example.tokens));
  } else if (example.chat && sources_.usual) {
    row.parts.push_back(encode_chat(*example.chat, cache, row));
  } else if (example.passage) {
    row.parts.push_back(encode_passage(*example.passage, cache));
  } else {
    throw Error(
        FailureClass::bad_data,
        fmt::format("the row is a conversation, but {}",
                    spec_.chat_template == "none" ? "data.chat_template is none" : "the model has no chat template"),
        "set data.chat_template to chatml or to a Jinja file, or give the rows as prompt and completion");
  }
}

// The template writes BOS itself where the model wants one, so the tokenizer's frame is not added.
Tokens Encoder::encode_chat(const Chat& chat, WordCache& cache, EncodedRow& row) const {
  if (chat.messages.empty()) return {};
  row.used_tool_template = sources_.for_tools && !chat.tools.is_null();
  row.used_default_template = !row.used_tool_template;
  const ChatTemplate& chosen = (row.used_tool_template ? tool_template_ : default_template_).get();
  const Transcript transcript = chosen.render(chat);
  if (!chosen.finds_turns() && train_on_ != "all") {
    throw Error(FailureClass::bad_config, "nothing that the chat template writes sets the assistant's turns apart",
                std::string("put {% generation %} and {% endgeneration %} around them in the template") +
                    (task_ == Task::sft ? ", or set data.train_on to all" : ""));
  }
  note_omissions(chat, transcript, train_on_ == "all", row.notices);
  return mark_tokens(text_.get().tokenizer.encode(transcript.text, cache), learned_spans(chat, transcript, train_on_));
}

// The two parts are tokenized as one text, as a model that continues the prompt has seen text before.
Tokens Encoder::encode_passage(const Passage& passage, WordCache& cache) const {
  const ModelText& model = text_.get();
  if (!model.eos_id) {
    throw Error(FailureClass::bad_config, "the model names no end-of-text token that its tokenizer has",
                "set eos_token in its tokenizer_config.json, or eos_token_id in its config.json");
  }
  const std::string text = passage.prompt + passage.completion;
  if (trim(text).empty()) return {};
  const bool learn_all = train_on_ == "all";
  const jinja::Span learned{learn_all ? 0 : passage.prompt.size(), text.size()};
  Tokens tokens = mark_tokens(model.tokenizer.encode(text, cache), {&learned, 1});

  // Rows often spell out BOS and EOS already.
  const Frame& frame = model.tokenizer.frame();
  if (std::ranges::mismatch(frame.before, tokens.ids).in1 != frame.before.end()) {
    tokens.ids.insert(tokens.ids.begin(), frame.before.begin(), frame.before.end());
    tokens.supervised.insert(tokens.supervised.begin(), frame.before.size(), 0);
  }
  const auto end_with = [&tokens](int32_t id) {
    if (!tokens.ids.empty() && tokens.ids.back() == id && tokens.supervised.back() != 0) return;
    tokens.ids.push_back(id);
    tokens.supervised.push_back(1);
  };
  std::ranges::for_each(frame.after, end_with);
  end_with(*model.eos_id);
  return tokens;
}

std::string Encoder::decode(std::span<const int32_t> ids, bool starts_text) const {
  return text_.get().tokenizer.decode(ids, starts_text);
}

std::vector<int32_t> Encoder::end_tokens_among(const std::set<int32_t>& ids) const {
  std::vector<int32_t> ends;
  try {
    std::ranges::copy_if(ids, std::back_inserter(ends), [this](int32_t id) {
      const ModelText& text = text_.get();
      // Some tokenizers add runs of white space as tokens.
      return id == text.eos_id || (text.tokenizer.is_added(id) && !trim(text.tokenizer.spelling(id)).empty());
    });
  } catch (const Error&) {
    return {};  // Ready tokens train with any tokenizer, or with none.
  }
  return ends;
}

std::optional<std::string> Encoder::template_source(bool used_default, bool used_tool) const {
  if (!used_tool) return used_default ? sources_.usual : std::nullopt;
  if (!used_default) return sources_.for_tools;
  // Jinja drops a template's last line break and the one after a tag, and {{ '' }} shields the rest from the next tag.
  const auto branch = [](std::string_view source) {
    return fmt::format("\n{}{{{{ '' }}}}", source.substr(0, source.size() - (source.ends_with('\n') ? 1 : 0)));
  };
  return "{% if tools %}" + branch(*sources_.for_tools) + "{% else %}" + branch(*sources_.usual) + "{% endif %}";
}

Json Encoder::identity() const {
  return Json::array({digest_text_files(job_.model_folder), sources_.usual, sources_.for_tools, spec_.columns,
                      spec_.template_args, spec_.prompt_template, train_on_, static_cast<int>(task_)});
}

}  // namespace hone::trainer
