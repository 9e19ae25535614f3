#pragma once

#include <optional>

#include "proto/spec/keys.hpp"

namespace hone {

// A value in the one form that its key stores it in, or nothing if the key does not take it.
// Numbers may be given as text, and text as numbers: YAML 1.1 reads 2e-4 as text and a name like 2024 as a number.
std::optional<Json> normalise_value(const Key& key, const Json& value);

}  // namespace hone
