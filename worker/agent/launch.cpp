#include "worker/agent/launch.hpp"

#include <fmt/format.h>

#include <array>
#include <charconv>

#include "common/environment.hpp"
#include "common/error.hpp"
#include "common/words.hpp"

namespace hone::agent {
namespace {

constexpr int tasks_max = 1024;

int number_in(const char* name, int least, int most) {
  const std::string text = variable(name).value_or("0");
  int number = -1;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (end == text.data() + text.size() && number >= least && number <= most) return number;
  throw Error(FailureClass::bad_config, fmt::format("{} is {}", name, excerpt(text)),
              fmt::format("unset it, or set it to a number from {} to {}", least, most));
}

}  // namespace

Launch find_launch() {
  // torchrun first, since srun may have started it. SLURM_NTASKS would not do: a batch script has it too.
  constexpr std::array<std::array<const char*, 3>, 2> launchers{
      {{"WORLD_SIZE", "RANK", "LOCAL_RANK"}, {"SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID"}}};
  for (const auto& [count, task, local_task] : launchers) {
    if (!variable(count) || !variable(task)) continue;
    const int tasks = number_in(count, 1, tasks_max);
    return {number_in(task, 0, tasks - 1), tasks, number_in(local_task, 0, tasks - 1)};
  }
  return {};
}

}  // namespace hone::agent
