#pragma once

// The body of OpenAI's request for a fine-tuning job, as a spec.

#include "server/api/call.hpp"

namespace hone::server {

// `aliases` maps the names that scripts give as `model` to hub ids or folders. Throws Problem.
Json spec_for_tuning(const Json& body, const Json& aliases);

// What its learning_rate_multiplier multiplies: the spec's default.
double usual_learning_rate();

}  // namespace hone::server
