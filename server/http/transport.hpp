#pragma once

// A connection's bytes, in the clear or through TLS. Beast sees one type of stream either way, so its templates are
// compiled once.

#include <boost/asio/any_completion_handler.hpp>
#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/async_result.hpp>
#include <boost/asio/awaitable.hpp>
#include <boost/asio/buffer.hpp>
#include <boost/asio/ip/tcp.hpp>

#include <array>
#include <chrono>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

namespace hone::server {

// A certificate and its key, loaded.
class Tls {
 public:
  // Both are PEM; the first may hold a chain. Throws Error(bad_config), naming the file.
  Tls(const std::filesystem::path& certificate, const std::filesystem::path& key);
  Tls(const Tls&) = delete;
  Tls& operator=(const Tls&) = delete;
  ~Tls();

  // The hash of its public key, as curl's --pinnedpubkey takes it.
  std::string pin() const;

 private:
  friend class Transport;
  struct Context;
  std::unique_ptr<Context> context_;
};

class Transport {
 public:
  using executor_type = boost::asio::any_io_executor;
  using Done = void(boost::system::error_code, size_t);

  explicit Transport(boost::asio::ip::tcp::socket socket);
  Transport(Transport&& other) noexcept;
  Transport& operator=(Transport&&) = delete;
  ~Transport();

  // Returns false, and stays in the clear, if the client does not begin with TLS.
  boost::asio::awaitable<bool> secure(const Tls* tls);

  executor_type get_executor();
  // An operation that is still going on then fails. Empty for never.
  void expires_after(std::optional<std::chrono::seconds> time);
  void stop_sending();
  void close();

  // NOLINTBEGIN(misc-no-recursion): Beast's operations come round again through their handlers, never on the stack.
  template <class Buffers, class Token>
  auto async_read_some(const Buffers& buffers, Token&& token) {
    return boost::asio::async_initiate<Token, Done>(
        [this](auto handler, boost::asio::mutable_buffer into) { read(into, std::move(handler)); }, token,
        first_of<boost::asio::mutable_buffer>(buffers).front());
  }

  template <class Buffers, class Token>
  auto async_write_some(const Buffers& buffers, Token&& token) {
    return boost::asio::async_initiate<Token, Done>(
        [this](auto handler, const Pieces& from) { write(from, std::move(handler)); }, token,
        first_of<boost::asio::const_buffer>(buffers));
  }
  // NOLINTEND(misc-no-recursion)

 private:
  // Enough for a WebSocket frame's header and its payload to leave together.
  static constexpr size_t pieces_max = 4;
  using Pieces = std::array<boost::asio::const_buffer, pieces_max>;

  template <class Buffer, class Buffers>
  static std::array<Buffer, pieces_max> first_of(const Buffers& buffers) {
    std::array<Buffer, pieces_max> pieces;
    size_t count = 0;
    const auto end = boost::asio::buffer_sequence_end(buffers);
    for (auto at = boost::asio::buffer_sequence_begin(buffers); at != end && count < pieces_max; ++at) {
      if (const Buffer piece(*at); piece.size() > 0) pieces.at(count++) = piece;
    }
    return pieces;
  }

  void read(boost::asio::mutable_buffer into, boost::asio::any_completion_handler<Done> handler);
  void write(const Pieces& from, boost::asio::any_completion_handler<Done> handler);

  struct Streams;
  std::unique_ptr<Streams> streams_;
};

}  // namespace hone::server
