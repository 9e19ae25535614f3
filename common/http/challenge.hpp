#pragma once

// For this folder only: the client's side of common/proof.hpp.

#include <string>

#include "common/http/client.hpp"

namespace hone::http {

// Ask url() with no token, check the answer, and then send the request on that same connection and no other.
class Challenge {
 public:
  explicit Challenge(const Request& request);  // It has a `server`.

  const std::string& url() const { return url_; }
  // Throws Error unless the answer is the proof.
  void check(const Response& answer) const;

 private:
  std::shared_ptr<UnprovenServer> server_;
  std::string url_;
  std::string proof_;
};

}  // namespace hone::http
