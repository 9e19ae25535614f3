#pragma once

#include <cstdint>
#include <string>

#include "worker/trainer/parallel/collectives.hpp"

namespace hone::trainer {

// A rank's place among those that train a job together. Planning needs no collectives, and neither does a rank alone.
struct Team {
  int rank = 0;
  int ranks = 1;
  std::string sharding = "none";
  Collectives* collectives = nullptr;

  bool leads() const { return rank == 0; }
  bool splits_state() const { return ranks > 1 && sharding != "none"; }
  bool splits_weights() const { return ranks > 1 && sharding == "zero3"; }

  // Each rank's part of so many elements, in whole units; the last parts are padded.
  int64_t share_of(int64_t size, int64_t unit) const { return (size + ranks * unit - 1) / (ranks * unit) * unit; }

  void run(const Collective& collective) const {
    if (ranks > 1) collectives->finish(collectives->start(collective));
  }
};

}  // namespace hone::trainer
