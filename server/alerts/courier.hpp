#pragma once

#include <future>
#include <map>
#include <stop_token>
#include <thread>

#include "server/scheduler/controller.hpp"

namespace hone::server {

// Sends the store's deliveries to their webhooks, on threads of its own, from construction to destruction.
//
// A delivery leaves the store only once it is answered, so it may arrive twice but is never lost to a restart. Each
// webhook gets one at a time, in order, and holds up no other.
class Courier {
 public:
  explicit Courier(Controller& controller);

 private:
  void send_due(const std::stop_token& stop);
  void deliver(const DeliveryRow& delivery, const std::stop_token& stop);

  Controller& controller_;
  std::map<std::string, std::future<void>> under_way_;  // By webhook.
  std::jthread thread_;
};

}  // namespace hone::server
