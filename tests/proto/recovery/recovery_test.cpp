#include "proto/recovery/recovery.hpp"

#include <set>

#include "tests/support/support.hpp"

namespace hone {
namespace {

using enum FailureClass;

TEST_CASE("only failures that may pass are resumed") {
  const std::set resumed{preempted, worker_lost, crash, network, hang};
  for (int index = 0; index <= static_cast<int>(unknown); ++index) {
    const Failure failure{static_cast<FailureClass>(index), "it broke", "mend it"};
    const Recovery recovery = decide_recovery(failure, {.used = 0, .most = 5});
    INFO(std::string(to_string(failure.failure_class)));
    CHECK(std::holds_alternative<Resume>(recovery) == resumed.contains(failure.failure_class));
    if (const auto* give_up = std::get_if<GiveUp>(&recovery)) CHECK(Json(give_up->failure) == Json(failure));
  }
}

TEST_CASE("restarts back off, move elsewhere and run out") {
  const Failure failure{crash, "the trainer was killed", ""};
  RestartBudget budget{.most = 8};
  std::vector<int64_t> delays;
  while (budget.used < budget.most) {
    const auto resume = std::get<Resume>(decide_recovery(failure, budget));
    CHECK(resume.prefer_another_worker == (budget.used > 0));
    REQUIRE(resume.restarts_used == budget.used + 1);
    budget.used = resume.restarts_used;
    delays.push_back(resume.delay.count());
  }
  CHECK(delays == std::vector<int64_t>{0, 2, 4, 8, 16, 32, 60, 60});
  CHECK(std::get<Resume>(decide_recovery(failure, {.used = 999, .most = 1000})).delay.count() == 60);

  const Failure last = std::get<GiveUp>(decide_recovery(failure, budget)).failure;
  CHECK(last.failure_class == crash);
  CHECK(last.cause == "the trainer was killed (after 8 restarts with no progress)");
  CHECK_FALSE(last.fix.empty());
}

TEST_CASE("preemption costs no restart, and a budget of 0 resumes nothing") {
  const auto resume = std::get<Resume>(decide_recovery({preempted, "stopped", ""}, {.used = 5, .most = 5}));
  CHECK(resume.restarts_used == 5);
  CHECK(resume.delay.count() == 0);
  for (const FailureClass failure_class : {preempted, crash}) {
    CHECK(std::get<GiveUp>(decide_recovery({failure_class, "stopped", ""}, {})).failure.cause ==
          "stopped (recovery.max_restarts is 0)");
  }
}

}  // namespace
}  // namespace hone
