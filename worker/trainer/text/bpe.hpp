#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "worker/trainer/text/aligned.hpp"
#include "worker/trainer/text/section.hpp"

namespace hone::trainer {

struct StringHash {
  using is_transparent = void;
  size_t operator()(std::string_view text) const { return std::hash<std::string_view>()(text); }
};

template <class T>
using StringMap = std::unordered_map<std::string, T, StringHash, std::equal_to<>>;

// Words that one thread has met with one tokenizer. Its size is bounded.
struct WordCache {
  StringMap<std::vector<Token>> words;
  std::vector<Token> uncached;
};

// Byte-pair encoding: a word's characters are merged pair by pair, the pair learned first going first.
class Bpe {
 public:
  explicit Bpe(const Section& model);

  // Sources are within `word`. The result lasts until `cache` is used again.
  const std::vector<Token>& encode(std::string_view word, WordCache& cache) const;

  // Whether a word gives the same tokens when it is cut before each run of `mark`, a single character.
  bool may_cut_before(std::string_view mark) const;

  std::optional<int32_t> find(std::string_view spelling) const;
  const StringMap<int32_t>& vocabulary() const { return ids_; }

 private:
  struct Merge {
    uint32_t rank = 0;
    int32_t id = 0;
  };

  int32_t require(std::string_view spelling) const;
  void read_merges(const Section& merges);
  const Merge* merge_of(int32_t left, int32_t right) const;
  bool append_bytes(std::string_view word, Range character, std::vector<Token>& tokens) const;
  std::vector<Token> characters_of(std::string_view word) const;
  std::vector<Token> merge_all(std::vector<Token> tokens) const;

  StringMap<int32_t> ids_;
  std::unordered_map<uint64_t, Merge> merges_;
  std::array<std::optional<int32_t>, 256> byte_ids_;  // With byte_fallback: <0x00> to <0xFF>.
  std::optional<int32_t> unknown_id_;
  bool fuse_unknown_ = false;
  bool ignore_merges_ = false;  // A word that is in the vocabulary is one token.
};

// A token's id as tokenizer.json gives it. Throws Error(bad_config) if it cannot be one.
int32_t read_token_id(const Section& id);

}  // namespace hone::trainer
