#pragma once

// What the table of spec keys generates.

#include <string>

#include "common/json.hpp"

namespace hone {

// The job spec as a JSON Schema (2020-12, as OpenAPI 3.1 embeds it).
Json spec_schema();

// The reference of keys as Markdown: one table for each section.
std::string spec_reference();

}  // namespace hone
