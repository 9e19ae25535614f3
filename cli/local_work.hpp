#pragma once

// What the commands that run a trainer on this machine share.

#include "cli/progress.hpp"
#include "proto/spec/spec.hpp"
#include "worker/agent/hub/fetch.hpp"
#include "worker/agent/runner.hpp"

namespace hone::cli {

// Shows a trainer's messages.
class WatchingSink : public agent::Sink {
 public:
  explicit WatchingSink(ProgressBar& bar) : bar_(bar) {}

  void on_log(int rank, std::string_view line) override;
  void on_message(const piped::Up& message) override;

 private:
  void start(const piped::Started& started);
  void step(const StepMetrics& metrics);

  ProgressBar& bar_;
  TrainingProgress progress_;
  int64_t steps_seen_ = 0;
  Stopwatch since_first_step_;
};

agent::FetchOptions fetch_options(bool weights, ProgressBar& bar, const std::stop_token& stop);

// The person who runs the command may name any path that they can read.
piped::LocalJob own_job(const JobSpec& spec);

}  // namespace hone::cli
