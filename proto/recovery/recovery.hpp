#pragma once

// What becomes of a job whose attempt failed. Whoever controls the job commits the verdict.

#include <chrono>
#include <cstdint>
#include <variant>

#include "proto/messages/records.hpp"

namespace hone {

struct RestartBudget {
  int64_t used = 0;  // Since the job last made progress, which is a new checkpoint: the caller then resets it to 0.
  int64_t most = 0;  // recovery.max_restarts.
};

// Start again from the newest checkpoint.
struct Resume {
  std::chrono::seconds delay{0};
  int64_t restarts_used = 0;  // The new RestartBudget::used.
  bool prefer_another_worker = false;
};

struct GiveUp {
  Failure failure;  // What the job ends with.
};

using Recovery = std::variant<Resume, GiveUp>;

[[nodiscard]] Recovery decide_recovery(const Failure& failure, RestartBudget budget);

}  // namespace hone
