#pragma once
#include "worker/trainer/data/notices.hpp"
#include "worker/trainer/data/prepare.hpp"
#include "worker/trainer/data/ready_tokens.hpp"
#include "worker/trainer/data/token_file.hpp"
namespace hone::trainer {
struct WordCache {};
struct EncodedRow {
  Tokens tokens;
  Notices notices;
  bool from_text = false;
  bool used_default_template = false;
  bool used_tool_template = false;
};
class Encoder {
 public:
  Encoder(const piped::LocalJob&, const DataSpec& spec) : spec_(spec) {}
  EncodedRow encode(const Json& row, WordCache&) const { return {read_ready_tokens(Columns(row, spec_.columns))}; }
  std::string decode(std::span<const int32_t>, bool) const { return {}; }
  std::optional<std::string> template_source(bool, bool) const { return {}; }
  Json identity() const { return {}; }
 private:
  const DataSpec& spec_;
};
}
