#pragma once

// Requests that outlast a bad connection.

#include <filesystem>
#include <functional>

#include "common/error.hpp"
#include "common/http/client.hpp"

namespace hone::http {

// Tries again, backing off, while there is no response or a transient one. The last try's outcome stands.
Response send_with_retries(const Request& request, int tries);

struct Download {
  Request request;
  std::filesystem::path file;  // What it holds already is taken as the start of the body.
  uint64_t bytes = 0;          // The whole size; 0 when unknown.
  int tries = 5;               // In a row that get no further.
  Progress progress;
  std::function<Error(const Response&)> refusal;
};

// Completes `file`, resuming with Range where the server allows. The caller checks its hash.
void download(const Download& what);

}  // namespace hone::http
