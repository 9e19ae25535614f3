#pragma once

namespace hone::agent {

// Which of the processes that srun or torchrun started this one is.
struct Launch {
  int task = 0;
  int tasks = 1;
  int local_task = 0;  // Among those on its machine.
};

// One task if neither started it. Throws Error(bad_config) for variables that make no sense.
Launch find_launch();

}  // namespace hone::agent
