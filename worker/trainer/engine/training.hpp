#pragma once

#include "proto/messages/pipe.hpp"
#include "worker/trainer/backend/backend.hpp"

namespace hone::trainer {

// A training run's view of whoever started it.
class Supervisor {
 public:
  virtual ~Supervisor() = default;

  // Safe from several threads.
  virtual void report(const piped::Up& message) = 0;
  // Until this is called the run has nothing to save, and may be ended at any moment.
  virtual void begin_steps() = 0;
  virtual bool stop_requested() = 0;
};

// Runs one attempt, and returns Finished or Stopped. Throws what fails.
piped::Up train(const piped::Train& request, const Platform& platform, Supervisor& supervisor);

}  // namespace hone::trainer
