#pragma once

#include "proto/messages/pipe.hpp"
#include "worker/trainer/parallel/collectives.hpp"

namespace hone::trainer {

// A training run's view of whoever started it.
class Supervisor : public NoticeBoard {
 public:
  // Safe from several threads.
  virtual void report(const piped::Up& message) = 0;
  virtual bool stop_requested() = 0;
};

// Runs one attempt, and returns Finished or Stopped. Throws what fails.
piped::Up train(const piped::Train& request, const Platform& platform, Supervisor& supervisor);

}  // namespace hone::trainer
