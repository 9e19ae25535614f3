#include "server/api/dashboard.hpp"

#include "common/hash.hpp"

namespace hone::server {
namespace {

// Trusted types make the browser itself refuse to turn a text into markup or code.
constexpr const char* content_policy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

std::string media_type_of(std::string_view name) {
  if (name.ends_with(".html")) return "text/html; charset=utf-8";
  if (name.ends_with(".js")) return "text/javascript; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  return name.ends_with(".svg") ? "image/svg+xml" : "application/octet-stream";
}

}  // namespace

Dashboard::Dashboard(std::span<const StaticFile> files) {
  for (const StaticFile& file : files) {
    entries_[std::string(file.name)] = {file.bytes,
                                        {{"Content-Type", media_type_of(file.name)},
                                         {"Content-Security-Policy", content_policy},
                                         {"Referrer-Policy", "no-referrer"},
                                         {"Cache-Control", "no-cache"},
                                         {"ETag", fmt::format("\"{}\"", sha256(file.bytes).substr(0, 32))}}};
  }
}

std::optional<Response> Dashboard::answer(const Request& request) const {
  if (request.path.size() != 1 || (request.method != "GET" && request.method != "HEAD")) return std::nullopt;
  const auto found = entries_.find(request.path.front().empty() ? "index.html" : request.path.front());
  if (found == entries_.end()) return std::nullopt;
  Response response{.headers = found->second.headers};
  if (find_field(request.headers, "if-none-match") == response.headers.at("ETag")) {
    response.status = 304;
  } else {
    response.body.emplace_back(std::string(found->second.bytes));
  }
  return response;
}

}  // namespace hone::server
