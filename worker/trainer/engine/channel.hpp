#pragma once

#include <atomic>
#include <mutex>
#include <string>

#include "worker/trainer/engine/training.hpp"

namespace hone::trainer {

// The trainer's end of the pipe. It ends the process when the runner goes away, so it must live until the exit.
class Channel final : public Supervisor {
 public:
  explicit Channel(int descriptor) : descriptor_(descriptor) {}

  // Waits for the first message, then beats and listens for Stop in the background.
  piped::Down receive_request();

  void report(const piped::Up& message) override;
  void begin_steps() override;
  bool stop_requested() override { return stop_requested_; }

  // Sends the last message and exits at once: nothing is left to flush, and a device may be slow to tear down.
  [[noreturn]] void finish(const piped::Up& message);

 private:
  std::optional<piped::Down> receive();
  [[noreturn]] void listen();
  [[noreturn]] void beat();

  int descriptor_;
  std::string unread_;
  std::recursive_mutex mutex_;  // Guards writing and the two below.
  bool stepping_ = false;
  int64_t first_step_ = 0;
  std::atomic<bool> stop_requested_ = false;
};

}  // namespace hone::trainer
