#pragma once

#include <map>

#include "server/scheduler/fleet.hpp"

namespace hone::server {

// Shows workers in the API's shape, with what runs on their devices and which are quarantined.
class FleetView {
 public:
  explicit FleetView(Store& store, Readings readings = {});

  Json render(const WorkerRow& worker) const;

 private:
  std::map<std::pair<std::string, int>, std::string> jobs_;                   // By worker and slot.
  std::map<std::pair<std::string, std::string>, QuarantineRow> quarantines_;  // By worker and key.
  std::set<std::string> draining_;
  Readings readings_;
};

}  // namespace hone::server
