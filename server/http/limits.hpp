#pragma once

// Every bound on what a client may send or hold.

#include <chrono>
#include <cstdint>

namespace hone::server::limits {

inline constexpr uint32_t header_bytes = 16 << 10;  // Of a request, and of each part of an upload.
inline constexpr uint64_t spec_bytes = 1 << 20;
inline constexpr uint64_t file_bytes = uint64_t{64} << 30;
inline constexpr uint64_t blob_bytes = uint64_t{1} << 40;  // One file of a checkpoint or a result.
inline constexpr size_t field_bytes = 200;                 // A file's name or purpose; an idempotency key.
inline constexpr int64_t file_life_seconds = 366 * 86'400LL;
inline constexpr int form_parts = 16;
inline constexpr uint64_t json_log_bytes = 16 << 20;  // Held in memory; a log sent as it is may be as long as a file.
inline constexpr size_t url_bytes = 2000;

inline constexpr int64_t page_items = 10'000;
inline constexpr int64_t samples = 20;
inline constexpr int64_t curve_points = 5000;
inline constexpr int64_t waiting_jobs = 10'000;
inline constexpr int64_t dry_runs = 64;
inline constexpr int64_t webhooks = 32;

inline constexpr int connections = 4096;
inline constexpr size_t socket_backlog = 1024;  // Messages that a worker has yet to take.

inline constexpr std::chrono::seconds header_time{30};  // From the end of the previous request.
inline constexpr std::chrono::seconds stall_time{60};   // For one piece of a body, either way, and for a WebSocket.
inline constexpr std::chrono::seconds drain_time{5};    // For the rest of a body that was refused.
inline constexpr std::chrono::seconds dry_run_time{600};
inline constexpr std::chrono::hours link_time{1};  // For a sign-in link to be used.
inline constexpr std::chrono::days session_time{30};

}  // namespace hone::server::limits
