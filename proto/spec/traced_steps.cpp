#include "proto/spec/traced_steps.hpp"

#include <algorithm>
#include <charconv>

namespace hone {

std::optional<StepRange> traced_steps(std::string_view text, int64_t start_step, int64_t total_steps) {
  // An attempt's first two steps pay for what the libraries set up on first use.
  if (text == "auto") return StepRange{std::min(start_step + 3, total_steps), std::min(start_step + 5, total_steps)};
  const auto read = [](std::string_view part) {
    int64_t step = 0;
    const auto [end, error] = std::from_chars(part.begin(), part.end(), step);
    return error == std::errc() && end == part.end() ? step : 0;
  };
  const size_t dash = text.find('-');
  const StepRange range{read(text.substr(0, dash)), read(text.substr(dash + 1))};
  const bool valid = range.first > 0 && range.last >= range.first && range.last - range.first < traced_steps_max;
  return valid ? std::optional(range) : std::nullopt;
}

}  // namespace hone
