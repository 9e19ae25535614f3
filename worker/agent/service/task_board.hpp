#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "worker/agent/service/task.hpp"

namespace hone::agent {

// A worker's tasks, kept equal to the set that the server last asked for. For the worker's loop only.
class TaskBoard {
 public:
  // Takes up the unacknowledged reports of an earlier process, and clears away the rest of what it left.
  explicit TaskBoard(const Workplace& workplace);

  // Adds what is new, stops what is marked so, and kills what is no longer listed.
  void assign(const std::vector<wire::Assignment>& assignments);
  // Starts what has room, and forgets what was killed and has ended.
  void tend();
  // Stops every task with a checkpoint, and starts no more.
  void leave();

  // Begins a connection: gives the ids for its Hello, and sends again whatever was not acknowledged.
  std::vector<std::string> greet();
  // Each fits one message.
  std::vector<wire::Reports> next_reports();
  void acknowledge(const wire::Acknowledged& acknowledged);

  // Whether the server has all that an earlier process left. A new Hello without those then tells it that they ended.
  bool inheritance_delivered() const;
  bool any_running() const;
  std::set<int> slots_in_use() const;
  bool any_reports() const;

 private:
  bool has_room_for(const wire::Assignment& assignment) const;

  const Workplace& workplace_;
  std::map<std::string, std::unique_ptr<Task>> tasks_;
  std::set<std::string> inherited_;  // Never started.
  bool leaving_ = false;
};

}  // namespace hone::agent
