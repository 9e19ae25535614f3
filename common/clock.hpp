#pragma once

#include <chrono>

namespace hone {

// Wall time, for what is stored or shown. Decisions take it as an argument and never read it themselves.
using Instant = std::chrono::time_point<std::chrono::system_clock, std::chrono::milliseconds>;

inline Instant wall_clock() {
  return std::chrono::time_point_cast<std::chrono::milliseconds>(std::chrono::system_clock::now());
}

inline double in_seconds(std::chrono::milliseconds duration) { return std::chrono::duration<double>(duration).count(); }

// Measures durations on a clock that never jumps.
class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }
  void restart() { start_ = std::chrono::steady_clock::now(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace hone
