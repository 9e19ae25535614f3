#include "worker/agent/output_folder.hpp"

#include <spdlog/spdlog.h>
#include <sys/stat.h>

#include <cerrno>
#include <charconv>

#include "common/folders.hpp"
#include "common/words.hpp"
#include "proto/messages/worker.hpp"
#include "proto/recovery/retention.hpp"
#include "proto/spec/adapters.hpp"
#include "worker/agent/adapter_archive.hpp"
#include "worker/agent/checkpoint_folder.hpp"

namespace hone::agent {
namespace {

constexpr const char* pin_name = "model.json";
constexpr size_t commits_pending_max = 4;

// The numbers N of a folder's entries that are named prefix + N, highest first.
std::vector<int64_t> numbered_entries(const fs::path& folder, std::string_view prefix) {
  std::vector<int64_t> numbers;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, absent)) {
    const std::string name = entry.path().filename().string();
    int64_t number = -1;
    if (name.starts_with(prefix)) std::from_chars(name.data() + prefix.size(), name.data() + name.size(), number);
    if (number >= 0 && name == fmt::format("{}{}", prefix, number)) numbers.push_back(number);
  }
  std::ranges::sort(numbers, std::greater());
  return numbers;
}

bool is_earlier_result(const fs::path& folder) {
  std::error_code error;
  if (folder.filename() == "adapter") return is_adapter_folder(folder);
  // Projects often have folders of the other two names, which look like results and are not.
  if (!fs::exists(folder.parent_path() / "metrics.jsonl", error)) return false;
  if (folder.filename() == "model") return fs::exists(folder / "config.json", error);
  return fs::is_directory(folder, error) && std::ranges::all_of(fs::directory_iterator(folder), is_adapter_folder);
}

}  // namespace

HONE_DEFINE_JSON(ModelPin, model, revision);

fs::path result_path(const fs::path& root, const std::string& name) {
  if (!is_result_name(name)) {
    throw Error(FailureClass::software_bug, fmt::format("{} was given as the name of a result", excerpt(name)),
                "run the same release of hone everywhere");
  }
  fs::path path = root / name;
  std::error_code error;
  if (!fs::exists(path, error) || fs::is_empty(path, error) || is_earlier_result(path)) return path;
  const char* kind = name == "adapter" ? "an adapter" : "an earlier run's result";
  throw Error(FailureClass::bad_config,
              fmt::format("{} is not {}, and the result would replace it", path.string(), kind),
              "choose another output folder");
}

fs::path result_path(const fs::path& root, const JobSpec& spec) {
  fs::path path = result_path(root, result_name(spec.document));
  std::error_code error;
  const fs::path real = fs::canonical(path, error);
  if (error) return path;
  Json document = spec.document;
  visit_references(document, [&](std::string_view key, Reference, const std::string& value) {
    // An adapter may go on from the one that it replaces.
    if (key.ends_with("adapter.init_from")) return;
    const fs::path input = fs::canonical(value, error);
    if (error || std::ranges::mismatch(real, input).in1 != real.end()) return;
    throw Error(FailureClass::bad_config, fmt::format("{}: the result would replace {}", key, value),
                "choose another output folder");
  });
  return path;
}

OutputFolder::OutputFolder(const fs::path& root, ModelPin pin, int64_t checkpoints_kept,
                           std::optional<int64_t> last_step)
    : root_(fs::absolute(root)), pin_(std::move(pin)), checkpoints_kept_(checkpoints_kept) {
  try {
    claim();
    choose_checkpoint(last_step);
  } catch (...) {
    discard(attempt_);
    throw;
  }
}

OutputFolder::~OutputFolder() {
  for (const auto& pending : commits_) pending.wait();
  // The folder of an attempt that took over stays, so that its number is never given out again.
  discard(metrics_ && fs::exists(attempt_ / "claim") ? attempt_ / "work" : attempt_);
}

std::optional<std::string> OutputFolder::pinned_revision(const fs::path& root, const std::string& model) {
  std::error_code unreadable;
  if (!fs::exists(root / pin_name, unreadable)) return std::nullopt;
  try {
    const auto pin = read_json_file(root / pin_name).get<ModelPin>();
    return pin.model == model ? pin.revision : std::nullopt;
  } catch (const Json::exception&) {
    throw Error(FailureClass::bad_config, fmt::format("{} is not hone's", (root / pin_name).string()),
                "choose another output folder");
  }
}

void OutputFolder::claim() {
  make_folders(root_ / "attempts");
  const std::vector<int64_t> earlier = numbered_entries(root_ / "attempts", "");
  for (number_ = earlier.empty() ? 1 : earlier.front() + 1;; ++number_) {
    const fs::path folder = root_ / "attempts" / std::to_string(number_);
    if (::mkdir(folder.c_str(), 0777) == 0) break;
    if (errno != EEXIST) throw file_error("create", folder, errno);
  }
  attempt_ = root_ / "attempts" / std::to_string(number_);
  // A trainer may make its folder again after it has been moved away, but never this file.
  File::create(attempt_ / "claim");
  make_folders(attempt_ / "work");
}

std::vector<int64_t> OutputFolder::checkpoint_steps(const fs::path& root) {
  std::vector<int64_t> steps = numbered_entries(root / "checkpoints", "step-");
  std::ranges::reverse(steps);
  return steps;
}

void OutputFolder::require_checkpoint(const fs::path& root, int64_t step) {
  const std::vector<int64_t> steps = checkpoint_steps(root);
  if (step != 0 && std::ranges::count(steps, step) == 0) throw no_such_checkpoint(step, steps).at(root.string());
}

void OutputFolder::choose_checkpoint(std::optional<int64_t> last_step) {
  for (const int64_t step : numbered_entries(root_ / "checkpoints", "step-")) {
    if (step > last_step.value_or(step)) continue;
    try {
      verify_checkpoint(checkpoint_path(step), step);
      resumed_step_ = step;
      return;
    } catch (const Error& error) {
      if (error.failure_class() != FailureClass::checkpoint) throw;
      spdlog::warn("passing over the damaged checkpoint of step {}: {}", step, error.cause());
    }
  }
}

piped::Train OutputFolder::request(piped::LocalJob job) const {
  piped::Train train{.job = std::move(job), .attempt_folder = attempt_ / "work"};
  if (resumed_step_) train.resume_from = checkpoint_path(*resumed_step_);
  return train;
}

void OutputFolder::check_current() const {
  if (fs::exists(attempt_ / "claim")) return;
  throw Error(FailureClass::environment, fmt::format("a later hone train has taken over {}", root_.string()),
              "let that one finish the job, or give each run its own output folder");
}

void OutputFolder::take_over() {
  for (const int64_t number : numbered_entries(root_ / "attempts", "")) {
    const fs::path earlier = root_ / "attempts" / std::to_string(number);
    std::error_code gone;
    const bool is_ours = fs::exists(earlier / "claim") || fs::is_empty(earlier, gone) || fs::exists(earlier / "work");
    if (number < number_ && is_ours) remove_by_way_of(earlier, attempt_ / "trash");
  }
  make_folders(root_ / "checkpoints");
  // Left in place, a checkpoint beyond the resumed step would win the next resume.
  const fs::path aside = root_ / "set-aside" / fmt::format("attempt-{}", number_);
  for (const int64_t step : numbered_entries(root_ / "checkpoints", "step-")) {
    if (step <= resumed_step_.value_or(-1)) break;
    make_folders(aside);
    rename_durably(checkpoint_path(step), aside / checkpoint_path(step).filename());
  }
  if (pin_.revision) write_file_atomically(root_ / pin_name, dump_json(pin_, 2) + '\n');
  metrics_.emplace(root_ / "metrics.jsonl", resumed_step_);
  samples_.emplace(root_ / samples_name, resumed_step_);
}

void OutputFolder::on_message(const piped::Up& message) {
  check_current();
  await_commits(commits_pending_max);
  std::visit(Overloaded{[&](const piped::Started&) { take_over(); },
                        [&](const piped::Stepped& step) { metrics_.value().add(step.metrics); },
                        [&](const piped::Evaluated& evaluation) { metrics_.value().add(evaluation.metrics); },
                        [&](const piped::Sampled& sampled) { samples_.value().add(sampled.samples); },
                        [&](const piped::Saved& saved) { commit_later(saved); },
                        [&](const piped::Traced& traced) { publish_trace(traced); }, [](const auto&) {}},
             message);
}

// A trace is not worth a run, so a folder that refuses it is only logged.
void OutputFolder::publish_trace(const piped::Traced& traced) const {
  const fs::path path = root_ / wire::trace_name;
  try {
    rename_durably(traced.file, path);
    spdlog::info("the trace is in {}; `hone trace` sums it up", path.string());
  } catch (const Error& error) {
    check_current();
    spdlog::warn("the trace is lost: {}", error.cause());
  }
}

// Hashing and syncing take a while, and the next step's line must not wait for them.
void OutputFolder::commit_later(const piped::Saved& saved) {
  auto previous = commits_.empty() ? std::shared_future<void>() : commits_.back();
  commits_.emplace_back(std::async(std::launch::async, [this, saved, previous, evaluations = evaluations()]() mutable {
    if (previous.valid()) std::exchange(previous, {}).get();
    commit(saved, evaluations);
  }));
}

void OutputFolder::await_commits(size_t pending_max) {
  const auto oldest_is_done = [&] {
    return commits_.front().wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  };
  while (!commits_.empty() && (commits_.size() > pending_max || oldest_is_done())) {
    commits_.front().get();
    commits_.pop_front();
  }
}

void OutputFolder::commit(const piped::Saved& saved, std::span<const EvalMetrics> evaluations) {
  if (saved.step == resumed_step_) {  // Stopped before its first step: there is nothing new in it.
    discard(saved.folder);
    return;
  }
  verify_checkpoint(saved.folder, saved.step);
  sync_folder(saved.folder);
  metrics_.value().sync();
  check_current();
  rename_durably(saved.folder, checkpoint_path(saved.step));
  prune(evaluations);
}

void OutputFolder::prune(std::span<const EvalMetrics> evaluations) const {
  // A later attempt that is still loading may be reading an old checkpoint.
  if (numbered_entries(root_ / "attempts", "").front() != number_) return;
  std::vector<KeptCheckpoint> kept;
  for (const int64_t step : checkpoint_steps(root_)) kept.push_back({step, eval_loss_at(evaluations, step)});
  for (const int64_t step : checkpoints_to_prune(kept, checkpoints_kept_))
    remove_by_way_of(checkpoint_path(step), attempt_ / "trash");
}

void OutputFolder::settle() { await_commits(0); }

fs::path OutputFolder::publish(const piped::Finished& result) {
  settle();
  const fs::path made = result.adapter_folder;
  fs::path path = result_path(root_, result.name);
  sync_folder(made);
  metrics_.value().sync();
  check_current();
  replace_folder(made, path);
  return path;
}

fs::path OutputFolder::checkpoint_path(int64_t step) const {
  return root_ / "checkpoints" / fmt::format("step-{}", step);
}

}  // namespace hone::agent
