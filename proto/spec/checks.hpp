#pragma once

// The steps of parse_spec that a job and the entries of its `adapters` share.

#include "proto/spec/keys.hpp"

namespace hone {

using SpecProblems = std::vector<SpecProblem>;

// `section` is empty for the top level.
void find_unknown_keys(const Json& mapping, std::string_view section, SpecProblems& problems);

// The value as it is stored; the default if none is given, or one that the key does not take.
Json checked_value(const Key& key, const Json* given, SpecProblems& problems);

Json& value_slot(Json& document, const Key& key);
JobSpec typed_spec(const Json& document);
void find_conflicts(const JobSpec& spec, SpecProblems& problems);

// The list as it is stored. `job` is checked but for its conflicts, which count only as far as an entry inherits them.
Json checked_adapters(const Json& given, const JobSpec& job, SpecProblems& problems);

}  // namespace hone
