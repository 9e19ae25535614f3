#include "worker/trainer/parallel/meeting.hpp"

#include <fmt/format.h>

#include <set>

#include "worker/trainer/parallel/network.hpp"

namespace hone::trainer {
namespace {

// Each rank adds its own number, so a wrong sum shows a rank that is missing or twice there.
void try_collectives(Collectives& collectives, Backend& backend, int rank, int ranks) {
  Tensor value{backend.allocate(sizeof(float)), DType::f32, 1, 1, 1};
  auto sum = static_cast<float>(rank + 1);
  backend.upload(&sum, value);
  collectives.finish(collectives.start(AllReduce{value}));
  backend.download(value, &sum);
  if (2 * static_cast<int>(sum) == ranks * (ranks + 1)) return;
  throw Error(FailureClass::network, fmt::format("a trial sum over {} ranks came to {}", ranks, sum),
              "check the links between the devices");
}

}  // namespace

Meeting::Meeting(const piped::Train& request, NoticeBoard& board, const Json& terms)
    : rank_(request.rank), ranks_(request.ranks), board_(board) {
  if (ranks_ == 1) return;
  hellos_ = exchange("hello", {{"host", request.host}, {"network", network_identity()}, {"terms", terms}});
  for (int other = 1; other < ranks_; ++other) {
    std::vector<std::string> differences;
    for (const auto& [key, first] : hellos_[0].at("terms").items()) {
      const Json theirs = hellos_[other].at("terms").value(key, Json());
      if (theirs != first)
        differences.push_back(fmt::format("{} is {} and not {}", key, dump_json(theirs), dump_json(first)));
    }
    if (differences.empty()) continue;
    Failure{.failure_class = FailureClass::environment,
            .cause = fmt::format("{} differs from {}: {}", title(other), title(0), fmt::join(differences, "; ")),
            .fix = "give every machine the same release of hone, and the same files under the job's paths",
            .first_rank = other}
        .raise();
  }
}

std::string Meeting::title(int rank) const {
  return fmt::format("rank {} on {}", rank, hellos_[rank].at("host").get<std::string>());
}

std::vector<Json> Meeting::exchange(std::string_view topic, const Json& own) const {
  if (ranks_ == 1) return std::vector<Json>(1, own);
  board_.post(fmt::format("{}-{}", topic, rank_), dump_json(own));
  std::vector<Json> all;
  all.reserve(ranks_);
  for (int rank = 0; rank < ranks_; ++rank)
    all.push_back(parse_json(board_.await(fmt::format("{}-{}", topic, rank)), FailureClass::software_bug));
  return all;
}

std::unique_ptr<Collectives> Meeting::connect(const Platform& platform, Backend& backend) const {
  if (ranks_ == 1) return nullptr;
  if (platform.connect == nullptr)
    throw Error(FailureClass::environment, "this trainer was built without NCCL",
                "install it and build hone again, or use one device");
  std::set<Json> networks;
  for (const Json& hello : hellos_) networks.insert(hello.at("network"));
  const Interface own = choose_interface(networks.size() == 1);
  const TrialPort port(own.address);
  const std::vector<Json> links =
      exchange("link", {{"interface", own.name}, {"address", own.address}, {"port", port.number()}});

  // The libraries would only time out, minutes later, and name nobody.
  networks.erase(hellos_[rank_].at("network"));
  for (int other = 0; other < ranks_; ++other) {
    if (networks.erase(hellos_[other].at("network")) == 0) continue;
    const std::string address = links[other].at("address");
    const std::optional<std::string> fault = try_connection(address, links[other].at("port"));
    if (!fault) continue;
    Failure{.failure_class = FailureClass::network,
            .cause = fmt::format("{} ({}, {}) cannot reach {} ({}, {}): {}", title(rank_), own.name, own.address,
                                 title(other), links[other].at("interface").get<std::string>(), address, *fault),
            .fix = "set HONE_INTERFACE on each to an interface that leads to the other, and allow TCP between them",
            .first_rank = rank_}
        .raise();
  }
  exchange("linked", true);

  std::unique_ptr<Collectives> collectives = platform.connect(backend, {rank_, ranks_, own.name, own.address, &board_});
  try_collectives(*collectives, backend, rank_, ranks_);
  return collectives;
}

}  // namespace hone::trainer
