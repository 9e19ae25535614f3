// Slurm's allocations.

#include "server/store/store.hpp"

namespace hone::server {

void Store::save(const AllocationRow& allocation) { database_.put("allocations", "tag", allocation); }

std::optional<AllocationRow> Store::open_allocation(const std::string& tag) {
  return first<AllocationRow>(database_.run("SELECT * FROM allocations WHERE tag = ? AND finished_at IS NULL", tag));
}

std::vector<AllocationRow> Store::open_allocations() {
  return all<AllocationRow>(
      database_.run("SELECT * FROM allocations INDEXED BY open_allocations WHERE finished_at IS NULL ORDER BY job"));
}

std::optional<AllocationRow> Store::latest_allocation(const std::string& job) {
  return first<AllocationRow>(
      database_.run("SELECT * FROM allocations WHERE job = ? ORDER BY position DESC LIMIT 1", job));
}

}  // namespace hone::server
