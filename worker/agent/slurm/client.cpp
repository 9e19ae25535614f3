#include "worker/agent/slurm/client.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <csignal>
#include <cstring>
#include <sstream>

#include "common/clock.hpp"
#include "common/waiting.hpp"
#include "common/words.hpp"
#include "worker/agent/command_runner.hpp"
#include "worker/agent/line_reader.hpp"

namespace hone::agent::slurm {
namespace {

// sbatch waits up to two minutes by itself for a controller that is full.
constexpr double answer_seconds_max = 150;
constexpr size_t answer_bytes_max = size_t{4} << 20;
constexpr size_t complaint_bytes_max = 2000;

// Not the proxy variables, which may hold a password.
constexpr auto passed_names = std::to_array<std::string_view>({"PATH",
                                                               "HOME",
                                                               "USER",
                                                               "LOGNAME",
                                                               "LANG",
                                                               "TZ",
                                                               "LD_LIBRARY_PATH",
                                                               "KRB5CCNAME",
                                                               "SLURM_CONF",
                                                               "SLURM_CONF_SERVER",
                                                               "XDG_CACHE_HOME",
                                                               "HF_HOME",
                                                               "HF_HUB_CACHE",
                                                               "HUGGINGFACE_HUB_CACHE",
                                                               "SSL_CERT_FILE",
                                                               "SSL_CERT_DIR",
                                                               "CURL_CA_BUNDLE",
                                                               "REQUESTS_CA_BUNDLE",
                                                               "HONE_CA_FILE",
                                                               "HONE_CPU_BF16",
                                                               "HONE_INTERFACE",
                                                               "HONE_LOG"});
constexpr auto passed_prefixes = std::to_array<std::string_view>({"NCCL_", "UCX_", "FI_", "OMP_"});

// Slurm has one exit code for all errors, so only its words tell "no" from "not now".
constexpr auto passing_complaints =
    std::to_array<std::string_view>({"unable to contact", "timed out", "temporarily", "zero bytes", "connection",
                                     "standby mode", "authentication", "munge", "maxsubmit"});

constexpr auto ended_states =
    std::to_array<std::string_view>({"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL",
                                     "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"});

// The reason comes last, since it may hold anything. Not --json: that reports a dead controller as an empty queue.
constexpr const char* listing_format =
    "--Format=JobID:|,Name:|,State:|,exit_code:|,RestartCnt:|,NodeList:|,PreemptTime:|,Reason:";

Command command_for(const std::string& tool, std::vector<std::string> arguments) {
  // When Slurm ends a job it signals every process in it, also the scontrol that asked for that.
  Command command{.arguments = std::move(arguments), .ignored_signals = {SIGTERM, SIGUSR1}, .foreign = true};
  try {
    command.program = find_program(tool);
  } catch (const Error& error) {
    throw Error(FailureClass::environment, error.cause(), "put Slurm's commands on PATH");
  }
  for (char** entry = environ; *entry != nullptr; ++entry) {
    std::string name(*entry, std::strcspn(*entry, "="));
    if (!is_passed_on(name)) command.hidden_variables.push_back(std::move(name));
  }
  return command;
}

Error complaint_of(const std::string& tool, std::string words, const ExitStatus& exit) {
  if (words.empty()) words = fmt::format("{} {}", tool, exit.describe());
  std::string lowered = words;
  std::ranges::transform(lowered, lowered.begin(), [](unsigned char c) { return std::tolower(c); });
  const bool may_pass = exit.signal != 0 || std::ranges::any_of(passing_complaints, [&](std::string_view phrase) {
                          return lowered.find(phrase) != std::string::npos;
                        });
  return {may_pass ? FailureClass::network : FailureClass::bad_config, words};
}

// Returns its standard output.
std::string ask(const std::string& tool, std::vector<std::string> arguments, const std::stop_token& stop = {}) {
  Subprocess process(command_for(tool, std::move(arguments)));
  LineReader output(process.output(), answer_bytes_max);
  LineReader errors(process.channel(), log_line_bytes_max);
  std::string answer;
  std::string words;
  const auto take_answer = [&](std::string_view bytes) { answer += bytes.substr(0, answer_bytes_max - answer.size()); };
  const auto take_words = [&](std::string_view line) {
    if (!line.empty() && words.size() < complaint_bytes_max)
      words += fmt::format("{}{}", words.empty() ? "" : "; ", line);
  };
  for (const Stopwatch watch; watch.seconds() < answer_seconds_max;) {
    if (stop.stop_requested()) throw interruption();
    std::array<pollfd, 2> watched{{{output.descriptor(), POLLIN}, {errors.descriptor(), POLLIN}}};
    const bool is_drained = output.ended() && errors.ended();
    if (!is_drained) ::poll(watched.data(), watched.size(), 100);
    output.read([](std::string_view) {}, take_answer);
    errors.read(take_words);
    const std::optional<ExitStatus> exit = is_drained ? process.wait(std::chrono::milliseconds(100)) : std::nullopt;
    if (!exit) continue;
    if (exit->code == 0 && exit->signal == 0) return answer;
    take_words(errors.unfinished_line());
    throw complaint_of(tool, words, *exit);
  }
  throw Error(FailureClass::network, fmt::format("{} gave no answer in {}", tool, format_duration(answer_seconds_max)));
}

int number_or_zero(std::string_view text) {
  int number = 0;
  std::from_chars(text.begin(), text.end(), number);
  return number;
}

bool is_job_id(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

std::vector<Listed> list(std::vector<std::string> which, const std::stop_token& stop) {
  which.insert(which.end(), {"--noheader", "--all", "--states=all", listing_format});
  return read_listing(ask("squeue", std::move(which), stop));
}

// Setting the list replaces it, and it may hold nodes that the user named.
std::string excluded_nodes(const std::string& id) {
  const std::string nodes(first_line(ask("squeue", {"--noheader", "--states=all", "--jobs=" + id, "--format=%x"})));
  return nodes.empty() || nodes == "(null)" ? "" : nodes + ',';
}

}  // namespace

bool is_installed() {
  try {
    for (const char* tool : {"sbatch", "squeue", "scancel"}) find_program(tool);
    return true;
  } catch (const Error&) {
    return false;
  }
}

bool is_passed_on(std::string_view variable_name) {
  return std::ranges::count(passed_names, variable_name) > 0 ||
         std::ranges::any_of(passed_prefixes,
                             [&](std::string_view prefix) { return variable_name.starts_with(prefix); });
}

bool Listed::has_ended() const { return std::ranges::count(ended_states, state) > 0; }

std::vector<Listed> read_listing(std::string_view text) {
  std::vector<Listed> jobs;
  std::istringstream lines{std::string(text)};
  for (std::string line; std::getline(lines, line);) {
    if (line.empty()) continue;
    std::istringstream fields(line);
    Listed& job = jobs.emplace_back();
    std::string status;
    std::string restarts;
    std::string preempted_at;
    for (std::string* field : {&job.id, &job.name, &job.state, &status, &restarts, &job.nodes, &preempted_at})
      std::getline(fields, *field, '|');
    // To skip the line would be to take its job for gone.
    if (fields.eof() || !is_job_id(job.id)) throw Error(FailureClass::network, "squeue printed " + excerpt(line));
    std::getline(fields, job.reason);
    if (job.reason == "None") job.reason.clear();
    const int wait_status = number_or_zero(status);
    job.exit = {.code = WEXITSTATUS(wait_status), .signal = WTERMSIG(wait_status)};
    job.restarts = number_or_zero(restarts);
    job.in_grace_time = number_or_zero(preempted_at) > 0;  // A date, or else a word.
  }
  return jobs;
}

std::vector<Listed> jobs_named(std::span<const std::string> names, const std::stop_token& stop) {
  constexpr size_t names_at_once = 1000;  // One argument may have 128 KiB.
  std::vector<Listed> jobs;
  for (; !names.empty(); names = names.subspan(std::min(names.size(), names_at_once))) {
    const std::string some =
        fmt::format("--name={}", fmt::join(names.first(std::min(names.size(), names_at_once)), ","));
    std::ranges::move(list({fmt::format("--user={}", ::getuid()), some}, stop), std::back_inserter(jobs));
  }
  return jobs;
}

std::optional<Listed> job_with_id(const std::string& id) {
  // Asked for an array's own id, squeue lists all its elements.
  const std::vector<Listed> jobs = list({"--jobs=" + id}, {});
  const auto found = std::ranges::find(jobs, id, &Listed::id);
  return found == jobs.end() ? std::nullopt : std::optional(*found);
}

std::string submit(const std::filesystem::path& script, const std::stop_token& stop) {
  // A site's wrapper may say something first, and a federation adds ";cluster".
  std::istringstream lines(ask("sbatch", {"--parsable", script.string()}, stop));
  for (std::string line; std::getline(lines, line);) {
    if (std::string id = line.substr(0, line.find(';')); is_job_id(id)) return id;
  }
  throw Error(FailureClass::network, "sbatch printed no job id");
}

void cancel(const std::string& id, const std::stop_token& stop) { ask("scancel", {id}, stop); }

void requeue(const std::string& id, std::optional<std::string> node_to_avoid) {
  if (node_to_avoid) node_to_avoid->insert(0, excluded_nodes(id));
  ask("scontrol", {"requeue", id});
  // Only a pending job takes this. A requeued one is held back for longer than it takes.
  if (node_to_avoid) ask("scontrol", {"update", "JobId=" + id, "ExcNodeList=" + *node_to_avoid});
}

}  // namespace hone::agent::slurm
