// Seeded histories of cut links, lost acknowledgements, crashes and restarts, through the real fleet and store.

#include <algorithm>
#include <random>

#include "tests/server/scheduler/bench.hpp"

namespace hone::server {
namespace {

constexpr int64_t replay_steps = 6;

// Keeps the protocol's side of a worker, around a trainer that does one step a turn.
class PretendWorker {
 public:
  PretendWorker(Bench& bench, std::string name) : bench_(bench), name_(std::move(name)) { connect(); }

  void restart() {
    cut();
    held_.clear();
    instance_ += "+";
  }

  void cut() { bench_.disconnect(link_); }

  void turn(bool crashes, bool hears_acknowledgement) {
    if (!bench_.inbox(link_).open) connect();
    const std::vector<wire::Assignment> wanted = bench_.inbox(link_).assignments;
    std::erase_if(
        held_, [&](const auto& entry) { return std::ranges::count(wanted, entry.first, &wire::Assignment::id) == 0; });
    wire::Reports message;
    for (const wire::Assignment& assignment : wanted) {
      Run& run = held_[assignment.id];
      if (!run.ended) advance(assignment, run, crashes);
      message.reports.insert(message.reports.end(), run.unacknowledged.begin(), run.unacknowledged.end());
    }
    bench_.send(link_, message);
    if (!hears_acknowledgement) return;
    for (auto& [id, run] : held_) {
      const int64_t through = bench_.inbox(link_).acknowledged.at(id);
      std::erase_if(run.unacknowledged, [&](const wire::NumberedReport& report) { return report.number <= through; });
    }
  }

 private:
  struct Run {
    int64_t step = 0;
    int64_t number = 0;
    bool ended = false;
    std::vector<wire::NumberedReport> unacknowledged;
  };

  void connect() {
    std::vector<std::string> holding;
    holding.reserve(held_.size());
    for (const auto& [id, run] : held_) holding.push_back(id);
    link_ = bench_.connect(name_, instance_, holding);
  }

  void advance(const wire::Assignment& assignment, Run& run, bool crashes) {
    const auto say = [&](wire::Report report, bool last = false) {
      run.unacknowledged.push_back({assignment.id, ++run.number, std::move(report)});
      run.ended = last;
    };
    const auto weights = [&] {
      return std::vector{bench_.upload(assignment.id, assignment.job + std::to_string(run.step))};
    };
    if (assignment.is_preflight()) return say(piped::Checked{}, true);
    if (run.number == 0) {
      run.step = assignment.resume_from ? assignment.resume_from->step : 0;
      say(wire::Accepted{});
      say(piped::Started{.step = run.step});
    }
    if (crashes) return say(piped::Failed{{FailureClass::crash, "killed", ""}}, true);
    if (run.step == replay_steps) return say(wire::Finished{run.step, weights()}, true);
    say(stepped(++run.step));
    say(wire::Log{0, {assignment.id + std::to_string(run.step)}});
    if (run.step % 2 == 0) say(wire::Checkpoint{run.step, weights()});
  }

  Bench& bench_;
  std::string name_;
  std::string instance_ = "first";
  LinkId link_ = 0;
  std::map<std::string, Run> held_;
};

void inflict(Bench& bench, PretendWorker& worker, std::mt19937& random) {
  const auto one_in = [&](unsigned count) { return random() % count == 0; };
  if (one_in(12)) worker.cut();
  if (one_in(25)) worker.restart();
  if (one_in(30)) bench.restart_server();
  if (one_in(40)) bench.wait(Bench::silence * 2);
  worker.turn(one_in(15), one_in(2));
}

TEST_CASE("whatever is cut, replayed or restarted, every job ends with each step and each line once") {
  size_t failures = 0;
  for (unsigned seed = 0; seed < 12; ++seed) {
    INFO("seed ", seed);
    std::mt19937 random(seed);
    Bench bench;
    std::array workers{PretendWorker(bench, "a"), PretendWorker(bench, "b")};
    std::array<std::string, 4> jobs;
    for (std::string& job : jobs) job = bench.submit("checkpoint: {keep: 1}\nrecovery: {max_restarts: 100}");

    const auto all_ended = [&] {
      return std::ranges::all_of(jobs, [&](const std::string& job) { return has_ended(bench.job(job).status); });
    };
    for (int turn = 0; turn < 300 && !all_ended(); ++turn) {
      PretendWorker& worker = workers.at(random() % 2);
      turn < 60 ? inflict(bench, worker, random) : worker.turn(false, true);
      bench.wait(std::chrono::seconds(1));
    }

    for (const std::string& job : jobs) {
      CHECK(bench.job(job).reason == "Finished with the adapter of step 6.");
      CHECK(bench.column(History::metrics, job, "step") == "[1,2,3,4,5,6]");
      const auto lines = parse_json(bench.column(History::logs, job, "text")).get<std::vector<std::string>>();
      CHECK(std::set(lines.begin(), lines.end()).size() == lines.size());
      const size_t failed_attempts = bench.store().history(History::failures, job, {}).rows.size();
      CHECK(bench.store().assignments_of(job).size() == failed_attempts + 1);
      failures += failed_attempts;
    }
    CHECK(bench.store().blobs().list().size() == jobs.size());
  }
  CHECK(failures > 20);
}

}  // namespace
}  // namespace hone::server
