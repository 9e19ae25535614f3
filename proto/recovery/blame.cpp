#include "proto/recovery/blame.hpp"

#include <algorithm>
#include <cassert>

namespace hone {

Failure find_cause(std::span<const Failure> failures) {
  assert(!failures.empty());
  const auto own = std::ranges::find_if(failures, [](const Failure& failure) { return !failure.echo_after; });
  if (own != failures.end()) return *own;
  Failure cause = std::ranges::min(failures, {}, &Failure::echo_after);
  if (std::ranges::count(failures, cause.echo_after, &Failure::echo_after) > 1) cause.first_rank.reset();
  return cause;
}

}  // namespace hone
