#include "server/scheduler/placement.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <tuple>

#include "common/words.hpp"

namespace hone::server {
namespace {

struct Slot {
  const WorkerRow* worker;
  int index;

  const Device& device() const { return worker->devices[index]; }
  bool is_gpu() const { return device().accelerator == "cuda"; }
};

bool has_accelerator(const Needs& needs, const Device& device) {
  return needs.accelerator == "auto" || needs.accelerator == device.accelerator;
}

bool has_precision(const Needs& needs, const Device& device) {
  return needs.precision == "auto" || std::ranges::count(device.precisions, needs.precision) > 0;
}

bool holds(const Device& device, uint64_t bytes) { return device.memory_bytes == 0 || bytes <= device.memory_bytes; }

const Decline* decline_by(const JobRow& job, const WorkerRow& worker) {
  const auto found = std::ranges::find_if(job.declines, [&](const Decline& decline) {
    return decline.worker == worker.name && decline.instance == worker.instance;
  });
  return found == job.declines.end() ? nullptr : &*found;
}

// Keeps the slots that pass, unless none does.
bool narrow(std::vector<Slot>& slots, const std::function<bool(const Slot&)>& passes) {
  if (std::ranges::none_of(slots, passes)) return false;
  std::erase_if(slots, std::not_fn(passes));
  return true;
}

class Placer {
 public:
  Placer(const Snapshot& snapshot, Instant now) : now_(now) {
    for (const WorkerRow& worker : snapshot.workers) {
      if (worker.status == WorkerStatus::leaving) continue;
      workers_.push_back(&worker);
      for (int index = 0; index < std::ssize(worker.devices); ++index) slots_.push_back({&worker, index});
    }
    for (const QuarantineRow& row : snapshot.quarantines) quarantined_.emplace(row.worker, row.device_key);
    for (const AssignmentRow& assignment : snapshot.open) {
      if (assignment.is_preflight()) {
        ++preflights_[assignment.worker];
      } else {
        busy_.emplace(assignment.worker, assignment.device_slot);
      }
    }
  }

  Placement place_job(const JobRow& job) {
    // The reason that came with the delay says what failed.
    if (now_ < job.not_before) return Wait{job.reason, job.id};
    return job.status == Status::validating ? place_preflight(job) : place_attempt(job);
  }

 private:
  // The device that the job would like best, or else a plain one of the kind that it needs.
  Device device_to_plan_for(const Needs& needs) const {
    std::vector<Slot> slots = slots_;
    if (narrow(slots, [&](const Slot& slot) {
          return has_accelerator(needs, slot.device()) && has_precision(needs, slot.device());
        })) {
      const auto merit = [](const Slot& slot) { return std::pair(slot.is_gpu(), slot.device().memory_bytes); };
      return std::ranges::max(slots, {}, merit).device();
    }
    if (needs.accelerator == "cuda" || needs.precision == "bf16") {
      return {.accelerator = "cuda", .name = "any GPU", .precisions = {"bf16", "fp32"}};
    }
    return {.name = "any CPU", .precisions = {"fp32"}};
  }

  Placement place_preflight(const JobRow& job) {
    std::vector<const WorkerRow*> able = workers_;
    std::erase_if(able, [&](const WorkerRow* worker) { return decline_by(job, *worker) != nullptr; });
    if (able.empty() && !job.declines.empty()) {
      const Decline& last = job.declines.back();
      Failure failure = last.failure;
      if (last.worker != builtin_worker) failure.cause += fmt::format(" (on worker {})", last.worker);
      return Refuse{failure};
    }
    std::erase_if(able, [&](const WorkerRow* worker) {
      return worker->status != WorkerStatus::online || preflights_[worker->name] >= preflights_per_worker_max;
    });
    if (able.empty()) return Wait{"Waiting for its turn to have its model and data checked."};

    const WorkerRow& best = *std::ranges::min(able, {}, [&](const WorkerRow* worker) {
      return std::tuple(worker->name == job.avoid_worker, !worker->builtin, preflights_[worker->name]);
    });
    ++preflights_[best.name];
    return Assign{.worker = best.name, .instance = best.instance, .device = device_to_plan_for(job.needs)};
  }

  // Narrows `slots` to those that could run the job if they were free; says why if there is none.
  std::optional<std::string> find_suitable(const JobRow& job, std::vector<Slot>& slots) const {
    const Needs& needs = job.needs;
    if (slots.empty()) return "Waiting for a worker to connect.";
    if (!narrow(slots, [&](const Slot& slot) { return has_accelerator(needs, slot.device()); })) {
      return fmt::format("Waiting for a worker with a {}, as none is connected.",
                         needs.accelerator == "cuda" ? "GPU" : "CPU device");
    }
    if (!quarantined_.empty() && !narrow(slots, [&](const Slot& slot) {
          return !quarantined_.contains({slot.worker->name, slot.device().key()});
        })) {
      return "Waiting for a sound device, as all that could run it are quarantined.";
    }
    const std::vector<std::string>& unsupported = job.recovery.unsupported;
    if (!narrow(slots, [&](const Slot& slot) { return std::ranges::count(unsupported, slot.device().name) == 0; })) {
      return fmt::format("Waiting for a device other than {}, which cannot run it.", fmt::join(unsupported, " or "));
    }
    if (!narrow(slots, [&](const Slot& slot) { return has_precision(needs, slot.device()); })) {
      return fmt::format("Waiting for a device that trains in {}, as none is connected.", needs.precision);
    }
    if (!narrow(slots, [&](const Slot& slot) { return holds(slot.device(), needs.least_memory_bytes); })) {
      const Slot largest = std::ranges::max(slots, {}, [](const Slot& slot) { return slot.device().memory_bytes; });
      return fmt::format("Waiting for a device with {} of memory, as the largest has {}.",
                         format_bytes(needs.least_memory_bytes), format_bytes(largest.device().memory_bytes));
    }
    if (!narrow(slots, [&](const Slot& slot) {
          const Decline* decline = decline_by(job, *slot.worker);
          return decline == nullptr || now_ >= decline->at + decline_lifetime;
        })) {
      const Decline& decline = *decline_by(job, *slots.front().worker);
      return fmt::format("Waiting for a worker that can open the job's paths (on {}, {}).", decline.worker,
                         decline.failure.cause);
    }
    return std::nullopt;
  }

  Placement place_attempt(const JobRow& job) {
    std::vector<Slot> slots = slots_;
    if (std::optional<std::string> reason = find_suitable(job, slots)) return Wait{*reason, reason};
    // A GPU is so much faster that waiting for one beats starting on a CPU.
    const bool on_gpu = narrow(slots, &Slot::is_gpu);
    if (!narrow(slots, [](const Slot& slot) { return slot.worker->status == WorkerStatus::online; })) {
      return Wait{fmt::format("Waiting for worker {} to reconnect.", slots.front().worker->name)};
    }
    if (!narrow(slots, [&](const Slot& slot) { return !busy_.contains({slot.worker->name, slot.index}); })) {
      return Wait{fmt::format("Waiting for a free {}, as all that can run it are busy.", on_gpu ? "GPU" : "device")};
    }
    narrow(slots, [&](const Slot& slot) { return slot.worker->name != job.avoid_worker; });

    // The smallest device on which the job need not economise leaves the large ones to jobs that need them.
    const auto memory = [](const Slot& slot) { return slot.device().memory_bytes; };
    const bool roomy = narrow(slots, [&](const Slot& slot) { return holds(slot.device(), job.needs.memory_bytes); });
    const Slot best = roomy ? std::ranges::min(slots, {}, memory) : std::ranges::max(slots, {}, memory);
    busy_.emplace(best.worker->name, best.index);
    return Assign{best.worker->name, best.worker->instance, best.device(), best.index};
  }

  Instant now_;
  std::vector<const WorkerRow*> workers_;
  std::vector<Slot> slots_;
  std::set<std::pair<std::string_view, int>> busy_;
  std::set<std::pair<std::string_view, std::string>> quarantined_;
  std::map<std::string_view, int> preflights_;
};

}  // namespace

std::vector<Placement> place(const Snapshot& snapshot, Instant now) {
  std::vector<size_t> order(snapshot.waiting.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t at) { return std::pair(-snapshot.waiting[at].needs.priority, at); });

  Placer placer(snapshot, now);
  std::vector<Placement> placements(order.size());
  for (const size_t at : order) placements[at] = placer.place_job(snapshot.waiting[at]);
  return placements;
}

}  // namespace hone::server
