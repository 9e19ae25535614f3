#pragma once

#include <string_view>

namespace hone {

// Feeds `input` to the parser that HONE_FUZZ_TARGET names, and returns whether the parser accepted it. Refusing an
// input with an Error is right. Any other exception is a finding, as are a sanitizer's report, a slow input and a
// broken promise, which aborts.
bool run_fuzz_target(std::string_view input);

}  // namespace hone
