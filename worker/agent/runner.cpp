#include "worker/agent/runner.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "common/environment.hpp"
#include "common/files.hpp"
#include "common/subprocess.hpp"
#include "common/waiting.hpp"
#include "common/wakeup.hpp"
#include "common/words.hpp"
#include "worker/agent/line_reader.hpp"
#include "worker/agent/postmortem.hpp"
#include "worker/agent/watchdog.hpp"

namespace hone::agent {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr size_t message_bytes_max = size_t{256} << 20;  // A preflight's samples are the longest.
constexpr auto look_period = 250ms;
constexpr auto exit_time_max = 30s;  // From the last message; freeing a GPU can take seconds.

bool is_last_message(const piped::Up& message) {
  using namespace piped;
  return std::holds_alternative<Probed>(message) || std::holds_alternative<Checked>(message) ||
         std::holds_alternative<Finished>(message) || std::holds_alternative<Stopped>(message) ||
         std::holds_alternative<Failed>(message);
}

Command trainer_command(const fs::path& program) {
  Command command{.program = program,
                  .hidden_variables = {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HONE_TOKEN"},
                  .ignored_signals = {SIGINT, SIGTERM, SIGUSR1}};
  // OpenMP's idle threads spin for milliseconds by default, which makes training several times slower on cores that
  // are shared. It reads this as it loads, so the trainer cannot set it for itself.
  if (std::getenv("GOMP_SPINCOUNT") == nullptr && !variable("OMP_WAIT_POLICY"))
    command.added_variables = {"GOMP_SPINCOUNT=4000"};
  return command;
}

// One trainer process, from its start to its end.
class Conversation {
 public:
  Conversation(const fs::path& program, Sink& sink, const Controls& controls)
      : program_(program), sink_(sink), controls_(controls), process_(trainer_command(program)) {
    if (controls.time_limit) deadline_ = Clock::now() + *controls.time_limit;
  }

  piped::Up run(const piped::Down& request) {
    const auto wake = [this] { wake_.notify(); };
    const std::stop_callback on_stop(controls_.stop, wake);
    const std::stop_callback on_kill(controls_.kill, wake);
    sink_.on_spawn(process_.pid());
    enqueue(request);
    while (!(messages_.ended() && log_.ended()) && Clock::now() < deadline_ && (last_ || !watchdog_.complaint())) {
      obey_controls();
      wait_for_activity();
      watchdog_.pass(watched_.lap());
      postmortem_.watch_memory();
      flush();
      log_.read([this](std::string_view line) { take_log(line); });
      messages_.read([this](std::string_view line) { take_message(line); });
    }
    if (!log_.unfinished_line().empty()) take_log(log_.unfinished_line());
    return conclude();
  }

 private:
  void enqueue(const piped::Down& message) { unsent_ += dump_json(to_tagged(message)) + '\n'; }

  void flush() {
    if (unsent_.empty()) return;
    const ssize_t count = ::send(process_.channel(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
    if (count >= 0) {
      unsent_.erase(0, count);
    } else if (errno != EAGAIN && errno != EINTR) {
      unsent_.clear();  // It is gone, and its exit status will say why.
    }
  }

  void obey_controls() {
    const bool stopping = controls_.stop.stop_requested();
    if (controls_.kill.stop_requested() || (stopping && !training_)) {
      process_.kill();
      interrupted_ = true;
    } else if (stopping && !std::exchange(stop_sent_, true)) {
      enqueue(piped::Stop{});
    }
  }

  void wait_for_activity() {
    const auto channel_events = static_cast<short>(unsent_.empty() ? POLLIN : POLLIN | POLLOUT);
    std::array watched{pollfd{messages_.descriptor(), channel_events}, pollfd{log_.descriptor(), POLLIN},
                       pollfd{wake_.descriptor(), POLLIN}};
    ::poll(watched.data(), watched.size(), look_period.count());
    if (watched.back().revents != 0) wake_.clear();
  }

  void take_log(std::string_view line) {
    if (line.empty()) return;
    postmortem_.take(line);
    sink_.on_log(line);
  }

  void take_message(std::string_view line) {
    std::optional<piped::Up> message;
    try {
      message = from_tagged<piped::Up>(parse_json(line));
    } catch (const std::exception&) {
      throw Error(FailureClass::software_bug, fmt::format("the trainer sent a malformed message, {}", excerpt(line)),
                  "check that hone and its trainers come from one build");
    }
    if (!message || last_) return;
    watchdog_.hear(*message);
    if (std::holds_alternative<piped::Beat>(*message)) return;
    training_ |= std::holds_alternative<piped::Started>(*message);
    if (is_last_message(*message)) {
      last_ = std::move(message);
      deadline_ = Clock::now() + exit_time_max;
    } else {
      sink_.on_message(*message);
    }
  }

  piped::Up conclude() {
    const bool frozen = process_.is_stopped();
    const bool overdue = !(messages_.ended() && log_.ended());
    if (overdue) process_.kill();
    const std::optional<ExitStatus> status = process_.wait(kill_time_max);
    if (last_ && !std::holds_alternative<piped::Failed>(*last_)) return *last_;
    if (!last_ && interrupted_) throw interruption();

    Failure failure = last_                ? std::get<piped::Failed>(*last_).failure
                      : overdue || !status ? hang(frozen)
                                           : death(*status);
    failure.first_rank = 0;
    if (failure.evidence.empty()) failure.evidence = postmortem_.last_lines();
    failure.raise();
  }

  Failure hang(bool frozen) const {
    const std::string how = watchdog_.complaint().value_or("did not answer in time");
    if (!frozen)
      return {FailureClass::hang, fmt::format("{} {}", name(), how),
              "check that machine's load, its disks and its GPU driver"};
    return {.failure_class = FailureClass::hang,
            .cause = fmt::format("{} was frozen by a signal, and {}", name(), how),
            .fix = "find out who or what stops processes on that machine",
            .from_outside = true};
  }

  Failure death(ExitStatus status) {
    const Diagnosis found = postmortem_.explain_death(name(), status);
    Failure failure = found.failure();
    if (!found.rule.empty()) {  // A rule's class holds here too, but its words are for PyTorch's users.
      failure.cause = fmt::format("{} {} ({})", name(), status.describe(), found.evidence.front().text);
      failure.fix = "read the job's log";
    }
    failure.from_outside = postmortem_.was_killed_from_outside();
    // A trainer reports every failure that it expects, and ignores the signals that ask it to stop.
    if (failure.failure_class == FailureClass::unknown || failure.failure_class == FailureClass::preempted) {
      failure.failure_class = FailureClass::crash;
    }
    return failure;
  }

  std::string name() const { return program_.filename().string(); }

  const fs::path& program_;
  Sink& sink_;
  const Controls& controls_;
  Wakeup wake_;
  Postmortem postmortem_;  // Before the process, so that it misses no kill.
  Subprocess process_;
  LineReader messages_{process_.channel(), message_bytes_max};
  LineReader log_{process_.output(), log_line_bytes_max};
  Clock::time_point deadline_ = Clock::time_point::max();
  std::string unsent_;
  Watchdog watchdog_{controls_.hang_seconds};
  WatchedTime watched_;
  std::optional<piped::Up> last_;
  bool training_ = false;
  bool stop_sent_ = false;
  bool interrupted_ = false;
};

}  // namespace

fs::path trainer_program(std::string_view accelerator) {
  const std::string name = accelerator == "cuda" ? "hone-trainer-cuda" : "hone-trainer";
  const fs::path beside = program_path().parent_path();
  const fs::path installed = beside.parent_path() / "libexec/hone";
  for (const fs::path& folder : {beside, installed}) {
    if (fs::exists(folder / name)) return folder / name;
  }
  throw Error(FailureClass::environment,
              fmt::format("{} is in neither {} nor {}", name, beside.string(), installed.string()),
              accelerator == "cuda" ? "build hone where a CUDA toolkit is installed" : "build or install all of hone");
}

piped::Up run_trainer(const fs::path& program, const piped::Down& request, Sink& sink, const Controls& controls) {
  return Conversation(program, sink, controls).run(request);
}

Preflight run_preflight(const piped::Check& request, Sink& sink, const Controls& controls) {
  return std::get<piped::Checked>(run_trainer(trainer_program("cpu"), request, sink, controls)).report;
}

}  // namespace hone::agent
