#pragma once

// The one table of spec keys. Parsing, --set, the OpenAPI schema and the reference page all read it.

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "proto/spec/spec.hpp"

namespace hone {

enum class KeyType { text, texts, choice, integer, number, number_pair, boolean, text_map, mapping };

inline constexpr int mapping_depth_max = 32;

// What happens when a run resumes with another value.
enum class OnResume {
  free,     // Nothing, or only what the fingerprints of the model and the data already catch.
  inexact,  // It goes on, but no longer towards the bits of the first run.
  refused,
};

struct Key {
  std::string_view path;
  KeyType type = KeyType::text;
  // The default as JSON; empty if the key is required. A default of "auto" or "all-linear" is a word that the key takes
  // besides values of its type. Null always means the default.
  std::string_view fallback;
  double least = 0;  // For numbers, inclusive.
  double most = 0;
  std::vector<std::string> choices;
  std::optional<Reference> reference;
  OnResume on_resume = OnResume::free;
  bool default_only = false;  // The name is taken, but hone does nothing else yet.
  std::string_view help;

  bool required() const { return fallback.empty(); }
  Json default_value() const;
  // "auto", "all-linear", or nothing.
  std::optional<std::string> word() const;
  std::string_view section() const;  // Empty at the top level.
  std::string_view name() const;
};

std::span<const Key> spec_keys();

// A key's value in a document, or null where the document has none.
const Json* find_value(const Json& document, const Key& key);

// What a key takes, in words: "a whole number from 1 to 1024, or auto".
std::string describe_values(const Key& key);

// The values of a checked spec's keys of one kind, by path.
Json settings(const JobSpec& spec, OnResume kind);

// "key was 1 and is now 2" for each key of `now` that `before` has with another value.
std::vector<std::string> list_changes(const Json& before, const Json& now);

}  // namespace hone
