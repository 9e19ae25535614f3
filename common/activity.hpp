#pragma once

// A count that moves whenever this process gets a piece of work done. A trainer reports it, so that its runner can tell
// slow work from none.

#include <atomic>
#include <cstdint>

namespace hone {

inline std::atomic<uint64_t> activity_count = 0;

inline void note_activity() { activity_count.fetch_add(1, std::memory_order_relaxed); }

}  // namespace hone
