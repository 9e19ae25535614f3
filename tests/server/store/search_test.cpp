// What the dashboard reads: thinned curves and sorted lists, each against the plain way of getting them.

#include <numeric>
#include <random>

#include "server/store/store.hpp"
#include "tests/support/support.hpp"

namespace hone::server {
namespace {

struct Shelf {
  testing::TempFolder folder;
  Store store{folder.path(), Database::Access::write};
  std::mt19937 random{11};

  int64_t below(int64_t bound) { return static_cast<int64_t>(random() % bound); }
  void add(const std::string& id, const Json& name = {}) {
    store.add_job({.id = id, .owner = "team"}, {{"name", name}, {"model", "org/base"}, {"tags", {"tag-" + id}}}, {});
  }
};

Curve thin_plainly(const std::map<int64_t, double>& losses, const CurveRange& range) {
  std::map<int64_t, std::vector<double>> points;
  std::map<int64_t, int64_t> last_steps;
  for (const auto& [step, loss] : losses) {
    if (step < range.first_step || step > range.last_step) continue;
    points[step / range.steps_per_point].push_back(loss);
    last_steps[step / range.steps_per_point] = step;
  }
  Curve curve;
  for (const auto& [point, values] : points) {
    curve.step.push_back(last_steps[point]);
    curve.mean.push_back(std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size()));
    curve.min.push_back(std::ranges::min(values));
    curve.max.push_back(std::ranges::max(values));
  }
  return curve;
}

TEST_CASE_FIXTURE(Shelf, "a thinned curve keeps every extreme, through gaps, resumes and rollbacks") {
  add("job");
  const AssignmentRow attempt{.job = "job", .attempt = 1};
  std::map<int64_t, double> losses;  // Whole numbers, whose sums are exact in any order.
  int64_t step = 0;
  for (int round = 0; round < 60; ++round) {
    store.transaction([&] {
      if (below(4) == 0) {
        step -= below(step / 3 + 1);
        store.supersede_after("job", step);
        losses.erase(losses.upper_bound(step), losses.end());
      }
      for (int64_t count = below(300); count > 0; --count) {
        step += below(100) == 0 ? 1 + below(20'000) : 1;
        store.add_metrics(attempt, StepMetrics{step, losses[step] = static_cast<double>(below(1000))}, {});
      }
    });
    const auto doomed = [&] {
      store.add_metrics(attempt, StepMetrics{step + 1, 1e6}, {});
      throw Error(FailureClass::storage, "full");
    };
    CHECK_THROWS(store.transaction(doomed));
    const int64_t first = round % 2 == 0 ? 0 : step - below(step / round + 1);
    const int64_t points = 2 + below(round % 3 == 0 ? 4 : 400);
    const CurveRange range = CurveRange::of(first, step, points);
    const Curve curve = store.curve("job", "loss", range);
    REQUIRE(Json(curve) == Json(thin_plainly(losses, range)));
    CHECK((std::ssize(curve.step) <= points && range.first_step <= first && range.last_step >= step));
  }
}

TEST_CASE_FIXTURE(Shelf, "pages of a sorted list hold each job once, with ties by age and absent values last") {
  std::vector<std::pair<int64_t, int>> scored;
  std::vector<int> unscored;
  for (int job = 0; job < 40; ++job) {
    add(std::to_string(job));
    if (below(4) == 0) {
      unscored.push_back(job);
      continue;
    }
    const int64_t loss = scored.emplace_back(below(12), job).first;
    store.add_metrics({.job = std::to_string(job)}, EvalMetrics{0, 50}, {});
    store.add_metrics({.job = std::to_string(job)}, EvalMetrics{9, static_cast<double>(loss)}, {});
  }
  std::ranges::sort(scored);
  for (const bool descending : {false, true}) {
    std::vector<int> expected(scored.size());
    std::ranges::transform(scored, expected.begin(), [](const auto& entry) { return entry.second; });
    expected.insert(expected.end(), unscored.begin(), unscored.end());
    std::vector<int> got;
    Page page{.limit = 3, .descending = descending};
    for (bool more = true; more;) {
      const Listing listing = store.jobs(page, {.sort = "eval_loss"});
      for (const Json& row : listing.rows) got.push_back(std::stoi(*(page.after = row["id"].get<std::string>())));
      more = listing.has_more;
    }
    CHECK(got == expected);
    std::ranges::reverse(scored);
    std::ranges::reverse(unscored);
  }
}

TEST_CASE_FIXTURE(Shelf, "a job is sorted by the evaluation that it shows, after a resume and after a choice of step") {
  const auto best = [&] { return store.jobs({}, {.sort = "eval_loss"}).rows.at(0)["id"].get<std::string>(); };
  add("a");
  add("b");
  store.add_metrics({.job = "b"}, EvalMetrics{1, 2}, {});
  for (const EvalMetrics& evaluation : {EvalMetrics{1, 1}, {2, 3}, {3, 1}})
    store.add_metrics({.job = "a"}, evaluation, {});
  CHECK(best() == "a");
  store.supersede_after("a", 2);
  CHECK(best() == "b");
  store.save(JobRow{.id = "a", .selected_step = 1});
  CHECK(best() == "a");
}

TEST_CASE_FIXTURE(Shelf, "a search takes its text literally") {
  add("a", "100% Llama");
  add("b", "it's_new");
  add("c");
  const auto found = [&](const char* text) {
    std::string ids;
    for (const Json& row : store.jobs({}, {.text = text}).rows) ids += row["id"].get<std::string>();
    return ids;
  };
  CHECK(found("%") + found("LLAMA") + found("'s_") + found("tag-c") == "aabc");
  store.change_spec("c", {{"name", "renamed"}, {"model", "org/other"}, {"tags", Json::array()}});
  CHECK(found("renamed") + found("tag-c") == "c");
  CHECK(found("org/") == "abc");
  CHECK(found("' OR 1 --").empty());
  for (const std::string_view sort : job_sorts())
    CHECK(store.jobs({.after = "a"}, {.sort = std::string(sort)}).rows.size() == 2);
}

TEST_CASE_FIXTURE(Shelf, "a session ends with its time or its token, and a link is no session") {
  const Caller admin{"admin", Role::admin};
  const Instant end{std::chrono::hours(1)};
  store.set_token({admin.name, admin.role, sha256("first")});
  store.add_session(admin, "session", false, {}, end);
  store.add_session(admin, "link", true, {}, end);
  CHECK(store.authenticate(sha256("session"), {}).value().name == "admin");
  CHECK(store.caller_of_link("link", {}).has_value());
  CHECK(!store.authenticate(sha256("link"), {}));
  CHECK((!store.authenticate(sha256("session"), end) && !store.caller_of_link("link", end)));
  store.set_token({admin.name, admin.role, sha256("second")});
  CHECK((!store.authenticate(sha256("session"), {}) && !store.caller_of_link("link", {})));
}

}  // namespace
}  // namespace hone::server
