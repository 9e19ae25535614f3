#pragma once

#include <deque>
#include <filesystem>
#include <future>
#include <optional>
#include <string>

#include "proto/spec/spec.hpp"
#include "worker/agent/metrics_file.hpp"
#include "worker/agent/runner.hpp"
#include "worker/agent/samples_file.hpp"

namespace hone::agent {

// The commit that a spec's hub model stood for when the folder's job first ran.
struct ModelPin {
  std::string model;
  std::optional<std::string> revision;
};
HONE_DECLARE_JSON(ModelPin);

// An output folder's adapter/, model/ or adapters/. Throws Error(bad_config) if something else has that name, since a
// result replaces it.
fs::path result_path(const fs::path& root, const std::string& name);
// The same for a spec's result. It also throws if that folder holds what the job reads.
fs::path result_path(const fs::path& root, const JobSpec& spec);

// The sink of `hone train`: one attempt at the job in an output folder.
//
// Until its trainer has accepted the folder's checkpoint, an attempt touches nothing but its own attempts/N, so a
// mistaken start harms nobody. Then it takes over by moving the earlier attempts' folders away. Whatever an attempt
// publishes is renamed out of its own folder, so one that has been replaced can publish nothing more.
class OutputFolder : public Sink {
 public:
  // Claims the next attempt number, and finds the newest checkpoint that verifies, up to `last_step` if given.
  OutputFolder(const fs::path& root, ModelPin pin, int64_t checkpoints_kept, std::optional<int64_t> last_step = {});
  ~OutputFolder() override;

  // The pinned commit, if this folder has trained on `model` before.
  static std::optional<std::string> pinned_revision(const fs::path& root, const std::string& model);

  // Ascending, and not verified.
  static std::vector<int64_t> checkpoint_steps(const fs::path& root);
  // Throws Error(bad_config) unless a run can be asked to start from this step.
  static void require_checkpoint(const fs::path& root, int64_t step);

  std::optional<int64_t> resumed_step() const { return resumed_step_; }
  piped::Train request(piped::LocalJob job) const;
  void on_message(const piped::Up& message) override;

  // Waits until every checkpoint so far is verified and on disk.
  void settle();
  // Settles, then replaces the result's folder in one step. Returns its path.
  fs::path publish(const piped::Finished& result);
  // Throws if a later attempt has taken over.
  void check_current() const;

  const std::vector<EvalMetrics>& evaluations() const { return metrics_->evaluations(); }
  const std::vector<GeneratedSample>& samples() const { return samples_->samples(); }

 private:
  void claim();
  void choose_checkpoint(std::optional<int64_t> last_step);
  void take_over();
  void publish_trace(const piped::Traced& traced) const;
  void commit_later(const piped::Saved& saved);
  void commit(const piped::Saved& saved, std::span<const EvalMetrics> evaluations);
  void prune(std::span<const EvalMetrics> evaluations) const;
  void await_commits(size_t pending_max);
  fs::path checkpoint_path(int64_t step) const;

  fs::path root_;
  ModelPin pin_;
  int64_t checkpoints_kept_;
  int64_t number_ = 0;
  fs::path attempt_;
  std::optional<int64_t> resumed_step_;
  // These two are open once this attempt has taken over.
  std::optional<MetricsFile> metrics_;
  std::optional<SamplesFile> samples_;
  std::deque<std::shared_future<void>> commits_;
};

}  // namespace hone::agent
