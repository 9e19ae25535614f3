#include "worker/agent/runner.hpp"

#include <fmt/ranges.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <deque>

#include "common/environment.hpp"
#include "common/files.hpp"
#include "common/subprocess.hpp"
#include "common/waiting.hpp"
#include "common/wakeup.hpp"
#include "common/words.hpp"

namespace hone::agent {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr size_t log_line_bytes_max = 4096;
constexpr size_t message_bytes_max = size_t{256} << 20;  // A preflight's samples are the longest.
constexpr size_t log_lines_quoted = 5;
constexpr auto exit_time_max = 30s;  // From the last message; freeing a GPU can take seconds.

// Cuts what arrives on a descriptor into lines, splitting any that is longer than a limit.
class LineReader {
 public:
  LineReader(int descriptor, size_t line_bytes_max) : descriptor_(descriptor), line_bytes_max_(line_bytes_max) {}

  int descriptor() const { return descriptor_; }  // Negative after the end, which poll ignores.
  bool ended() const { return descriptor_ < 0; }
  const std::string& unfinished_line() const { return line_; }

  void read(const std::function<void(std::string_view)>& on_line) {
    if (ended()) return;
    std::array<char, 65536> bytes;
    const ssize_t count = ::read(descriptor_, bytes.data(), bytes.size());
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) descriptor_ = -1;
    for (const char byte : std::span(bytes).first(std::max<ssize_t>(count, 0))) {
      if (byte != '\n') line_ += byte;
      if (byte == '\n' || line_.size() == line_bytes_max_) on_line(std::exchange(line_, {}));
    }
  }

 private:
  int descriptor_;
  size_t line_bytes_max_;
  std::string line_;
};

bool is_last_message(const piped::Up& message) {
  using namespace piped;
  return std::holds_alternative<Probed>(message) || std::holds_alternative<Checked>(message) ||
         std::holds_alternative<Finished>(message) || std::holds_alternative<Stopped>(message) ||
         std::holds_alternative<Failed>(message);
}

Error unreported_death(const fs::path& program, ExitStatus status, const std::deque<std::string>& last_lines) {
  std::string cause = fmt::format("{} {}", program.filename().string(), status.describe());
  if (!last_lines.empty()) cause += fmt::format(" after writing: {}", fmt::join(last_lines, " | "));
  if (status.code == exit_cannot_run) return {FailureClass::environment, cause, "install what it lacks, or rebuild it"};
  if (status.signal == SIGKILL) {
    return {FailureClass::crash, cause, "if nobody killed it, the machine ran out of memory, which dmesg will show"};
  }
  return {FailureClass::crash, cause, "run it again, and report it to hone's maintainers if it repeats"};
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
    while (!(messages_.ended() && log_.ended()) && Clock::now() < deadline_) {
      obey_controls();
      wait_for_activity();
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
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline_ - Clock::now());
    ::poll(watched.data(), watched.size(), static_cast<int>(std::clamp<int64_t>(left.count(), 0, 60'000)));
    if (watched.back().revents != 0) wake_.clear();
  }

  void take_log(std::string_view line) {
    if (line.empty()) return;
    last_lines_.emplace_back(line.substr(0, 300));
    if (last_lines_.size() > log_lines_quoted) last_lines_.pop_front();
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
    training_ |= std::holds_alternative<piped::Started>(*message);
    if (is_last_message(*message)) {
      last_ = std::move(message);
      deadline_ = Clock::now() + exit_time_max;
    } else {
      sink_.on_message(*message);
    }
  }

  piped::Up conclude() {
    const bool overdue = !(messages_.ended() && log_.ended());
    if (overdue) process_.kill();
    const ExitStatus status = process_.wait();
    if (last_) {
      if (const auto* failed = std::get_if<piped::Failed>(&*last_)) throw failed->failure.to_error();
      return *last_;
    }
    if (interrupted_) throw interruption();
    if (!overdue) throw unreported_death(program_, status, last_lines_);
    throw Error(FailureClass::hang, fmt::format("{} did not answer in time", program_.filename().string()),
                "check this machine's load and its GPU driver");
  }

  const fs::path& program_;
  Sink& sink_;
  const Controls& controls_;
  Wakeup wake_;
  Subprocess process_;
  LineReader messages_{process_.channel(), message_bytes_max};
  LineReader log_{process_.output(), log_line_bytes_max};
  Clock::time_point deadline_ = Clock::time_point::max();
  std::string unsent_;
  std::deque<std::string> last_lines_;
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
