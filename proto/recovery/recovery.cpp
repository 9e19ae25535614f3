#include "proto/recovery/recovery.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "common/words.hpp"

namespace hone {
namespace {

// Failures that say nothing about the job itself, so that the same settings may well work next time.
constexpr std::array passing_failures{FailureClass::preempted, FailureClass::worker_lost, FailureClass::crash,
                                      FailureClass::network, FailureClass::hang};

// The first restart is immediate. Waiting longer after that keeps a job that kills its host from sweeping the fleet.
std::chrono::seconds backoff(int64_t restarts_used) {
  if (restarts_used == 0) return std::chrono::seconds(0);
  return std::chrono::seconds(std::min(int64_t{1} << std::min<int64_t>(restarts_used, 6), int64_t{60}));
}

}  // namespace

Recovery decide_recovery(const Failure& failure, RestartBudget budget) {
  if (std::ranges::count(passing_failures, failure.failure_class) == 0) return GiveUp{failure};
  if (failure.failure_class == FailureClass::preempted && budget.most > 0) return Resume{.restarts_used = budget.used};
  if (budget.used < budget.most) {
    return Resume{
        .delay = backoff(budget.used), .restarts_used = budget.used + 1, .prefer_another_worker = budget.used > 0};
  }
  Failure last = failure;
  last.cause += budget.most == 0 ? " (recovery.max_restarts is 0)"
                                 : fmt::format(" (after {} with no progress)", counted(budget.used, "restart"));
  if (last.fix.empty()) last.fix = "read the job's logs, then submit it again";
  return GiveUp{last};
}

}  // namespace hone
