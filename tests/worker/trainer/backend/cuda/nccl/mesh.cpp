#include "tests/worker/trainer/backend/cuda/nccl/mesh.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>
#include <thread>

#include "tests/worker/trainer/backend/cuda/emulation/emulator.hpp"

namespace hone::emulator {
namespace {

// In the abstract namespace, which leaves no file behind.
sockaddr_un address_of(const std::string& id, int rank) {
  sockaddr_un address{.sun_family = AF_UNIX};
  ("hone-emulated-nccl-" + id + '-' + std::to_string(rank)).copy(&address.sun_path[1], sizeof(address.sun_path) - 1);
  return address;
}

Descriptor new_socket() { return Descriptor(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)); }

}  // namespace

Mesh::Mesh(const std::string& id, int rank, int ranks) : rank_(rank), peers_(ranks) {
  const Descriptor listener = new_socket();
  const sockaddr_un own = address_of(id, rank);
  require(::bind(listener.number(), reinterpret_cast<const sockaddr*>(&own), sizeof(own)) == 0 &&
              ::listen(listener.number(), ranks) == 0,
          "each rank joins once");
  for (int peer = 0; peer < rank; ++peer) {
    const sockaddr_un theirs = address_of(id, peer);
    peers_[peer] = new_socket();
    while (::connect(peers_[peer].number(), reinterpret_cast<const sockaddr*>(&theirs), sizeof(theirs)) != 0)
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    ::send(peers_[peer].number(), &rank, sizeof(rank), MSG_NOSIGNAL);
  }
  for (int later = rank + 1; later < ranks; ++later) {
    Descriptor socket(::accept(listener.number(), nullptr, nullptr));
    int peer = 0;
    require(::recv(socket.number(), &peer, sizeof(peer), MSG_WAITALL) == sizeof(peer), "a rank says which it is");
    peers_.at(peer) = std::move(socket);
  }
}

bool Mesh::exchange(std::vector<Transfer> transfers) const {
  std::array<std::span<char>, 2> own;  // What this rank receives from itself, and what it sends.
  std::erase_if(transfers, [&](const Transfer& transfer) {
    if (transfer.peer == rank_) own.at(transfer.is_send ? 1 : 0) = transfer.bytes;
    return transfer.peer == rank_;
  });
  require(own[0].size() == own[1].size(), "a rank receives from itself what it sends itself");
  std::ranges::copy(own[1], own[0].begin());

  while (!transfers.empty()) {
    std::vector<pollfd> sockets;
    sockets.reserve(transfers.size());
    for (const Transfer& transfer : transfers)
      sockets.push_back({peers_.at(transfer.peer).number(), static_cast<short>(transfer.is_send ? POLLOUT : POLLIN)});
    ::poll(sockets.data(), sockets.size(), -1);
    for (auto& [peer, bytes, is_send] : transfers) {
      const int socket = peers_[peer].number();
      const ssize_t count = is_send ? ::send(socket, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL)
                                    : ::recv(socket, bytes.data(), bytes.size(), MSG_DONTWAIT);
      if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) return false;
      bytes = bytes.subspan(std::max<ssize_t>(count, 0));
    }
    std::erase_if(transfers, [](const Transfer& transfer) { return transfer.bytes.empty(); });
  }
  return true;
}

}  // namespace hone::emulator
