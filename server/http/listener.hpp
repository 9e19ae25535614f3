#pragma once

#include <memory>
#include <string>

#include "server/http/message.hpp"

namespace hone::server {

struct TlsFiles {
  fs::path certificate;
  fs::path key;
};

// HTTP/1.1 and WebSockets. One thread does all the network I/O; the application runs on pools beside it.
class Listener {
 public:
  // Listens on HOST:PORT at once. Throws Error if that is malformed or taken.
  Listener(const std::string& address, const std::optional<TlsFiles>& tls, Application application);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  // For clients on this machine.
  const std::string& url() const;
  int port() const;
  std::string pin() const;  // Of its certificate; empty without TLS.

  // Waits for the application's calls in progress and makes no more. A client's Endpoint may be used until destruction.
  void stop();

 private:
  struct Machinery;
  std::unique_ptr<Machinery> machinery_;
};

}  // namespace hone::server
