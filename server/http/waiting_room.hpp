#pragma once

#include <functional>
#include <list>
#include <utility>

namespace hone::server {

// The connections that are waiting for their clients, in the order in which they began to. When the server has too
// many, the first makes way: so idle and stalled clients cannot keep anybody out. For one thread.
class WaitingRoom {
 public:
  // A connection's place in the room, for as long as this lives.
  class Seat {
   public:
    Seat(WaitingRoom& room, std::function<void()> close)
        : room_(room), close_(std::move(close)), place_(room.seats_.insert(room.seats_.end(), this)) {}
    Seat(const Seat&) = delete;
    Seat& operator=(const Seat&) = delete;
    ~Seat() {
      if (close_) room_.seats_.erase(place_);
    }

   private:
    friend class WaitingRoom;
    WaitingRoom& room_;
    std::function<void()> close_;  // Empty once it has been called.
    std::list<Seat*>::iterator place_;
  };

  // Returns whether there was one to close.
  bool close_longest_waiting() {
    if (seats_.empty()) return false;
    Seat* seat = seats_.front();
    seats_.pop_front();
    std::exchange(seat->close_, nullptr)();
    return true;
  }

 private:
  std::list<Seat*> seats_;
};

}  // namespace hone::server
