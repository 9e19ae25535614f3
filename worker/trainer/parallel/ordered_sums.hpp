#pragma once

// Sums over ranks in one fixed order: rank 0's value plus rank 1's, plus rank 2's, and so on.
//
// A library's own sum follows a ring or a tree that it derives from the machines' links, so its rounding changes when a
// run resumes on other devices. Here the library only moves bytes. Each rank receives every rank's values for one
// shard, adds them up itself, and hands the result round, which moves as many bytes as a ring does.

#include <span>
#include <string>

#include "worker/trainer/parallel/collectives.hpp"

namespace hone::trainer {

// A sum of two values is the same in either order, so two ranks leave their sums to the library.
constexpr bool orders_sums(int ranks) { return ranks > 2; }

// The device memory in which a rank receives the others' values. Longer sums go through it in pieces.
constexpr int64_t sum_scratch_bytes(int ranks) { return orders_sums(ranks) ? int64_t{32} << 20 : 0; }

// What Collectives::identity says: the library with its version, and whether the order of the sums is hone's.
std::string collectives_identity(const std::string& library, int ranks);

// What the sums need of a library and its device. Calls take effect in their order.
class PointToPoint {
 public:
  virtual ~PointToPoint() = default;

  // Sends sends[r] to rank r, and fills receives[r] with what rank r sends, for every rank including this one. Empty
  // tensors are left out.
  virtual void all_to_all(std::span<const Tensor> sends, std::span<const Tensor> receives) = 0;
  // total = rows[0] + rows[1] + ..., added from left to right in f32.
  virtual void add_rows(const Tensor& rows, const Tensor& total) = 0;
};

class OrderedSums {
 public:
  // Allocates sum_scratch_bytes from the back end.
  OrderedSums(PointToPoint& links, Backend& backend, int rank, int ranks);

  void run(const AllReduce& op) const;
  void run(const ReduceScatter& op) const;

 private:
  // Sends parts[r] to rank r, and adds up what all ranks send here into `total`.
  void reduce(std::span<const Tensor> parts, const Tensor& total) const;
  // The most values of each rank that the scratch holds.
  int64_t shard_size_max() const;

  PointToPoint& links_;
  int rank_;
  int ranks_;
  Tensor scratch_;
};

}  // namespace hone::trainer
