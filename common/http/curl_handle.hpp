#pragma once

// For this folder only: what plain requests and WebSockets share.

#include <curl/curl.h>

#include <array>
#include <exception>
#include <memory>

#include "common/http/client.hpp"

namespace hone::http {

// One part of a URL; empty if it has none. Throws Error(bad_config) for a malformed URL.
std::string url_part(const std::string& url, CURLUPart part);

// "Bearer TOKEN". Throws Error(bad_config) for a token that cannot stand in a header.
std::string bearer(const std::string& token);

// A libcurl handle that is set up to reach a request's URL, within its patience and until its stop.
class CurlHandle {
 public:
  explicit CurlHandle(Request request);
  CurlHandle(const CurlHandle&) = delete;
  CurlHandle& operator=(const CurlHandle&) = delete;
  ~CurlHandle() = default;

  CURL* get() const { return handle_.get(); }
  const Request& request() const { return request_; }

  template <class Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(get(), option, value);
  }

  // For callbacks, since no exception may pass through libcurl: false if `action` threw, which perform then does.
  bool guard(const std::function<void()>& action);
  void perform();

 private:
  static int on_progress(void* self, curl_off_t, curl_off_t, curl_off_t upload_bytes, curl_off_t uploaded);

  Request request_;
  std::exception_ptr thrown_;
  std::array<char, CURL_ERROR_SIZE> detail_{};
  std::unique_ptr<CURL, void (*)(CURL*)> handle_;
};

}  // namespace hone::http
