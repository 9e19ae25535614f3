#include "worker/agent/hub/remote.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <charconv>

#include "common/environment.hpp"
#include "common/files.hpp"
#include "common/folder_digest.hpp"
#include "common/http/retry.hpp"
#include "worker/agent/hub/cache.hpp"

namespace hone::agent {
namespace {

constexpr int hub_tries = 5;
constexpr int hub_redirects_max = 5;

std::string trimmed(const std::string& text, const char* unwanted) {
  const size_t first = text.find_first_not_of(unwanted);
  return first == std::string::npos ? "" : text.substr(first, text.find_last_not_of(unwanted) + 1 - first);
}

std::string hub_token() {
  std::optional<std::string> token = variable("HF_TOKEN");
  if (!token) token = variable("HUGGING_FACE_HUB_TOKEN");
  if (!token) {
    const fs::path file = hub_token_file();
    if (::access(file.c_str(), R_OK) == 0) token = read_file(file);
  }
  return trimmed(token.value_or(""), " \t\r\n");
}

}  // namespace

HubRemote::HubRemote(HubId id, std::stop_token stop)
    : id_(std::move(id)),
      stop_(std::move(stop)),
      endpoint_(trimmed(variable("HF_ENDPOINT").value_or("https://huggingface.co"), "/")),
      token_(hub_token()) {}

http::Request HubRemote::request(std::string method, std::string url) const {
  const bool at_hub = http::origin(url) == http::origin(endpoint_);
  const bool follow = method == "GET";
  return {.method = std::move(method),
          .url = std::move(url),
          .token = at_hub ? token_ : "",
          .follow_redirects = follow,
          .stop = stop_};
}

HubListing HubRemote::list(bool hurry) const {
  http::Request ask =
      request("GET", fmt::format("{}/api/models/{}/revision/{}", endpoint_, id_.name, http::escape(id_.revision)));
  if (hurry) ask.patience = std::chrono::seconds(10);
  const http::Response response = http::send_with_retries(ask, hurry ? 1 : hub_tries);
  if (!response.ok()) throw refusal(response);
  HubListing listing;
  try {
    const Json model = parse_json(response.body);
    listing.commit = model.at("sha");
    for (const Json& file : model.at("siblings")) listing.files.insert(file.at("rfilename").get<std::string>());
  } catch (const std::exception&) {
    throw nonsense(id_.name);
  }
  if (!is_commit(listing.commit)) throw nonsense(id_.name);
  return listing;
}

// The hub redirects to a store with ETags of its own, and gives the file's in X-Linked-ETag. Mirrors serve it directly.
HubFile HubRemote::describe(const std::string& commit, const std::string& name) const {
  HubFile file{.name = name, .url = fmt::format("{}/{}/resolve/{}", endpoint_, id_.name, commit)};
  for (const fs::path& part : fs::path(name)) file.url += '/' + http::escape(part.string());

  http::Response response{.redirect_url = file.url};
  for (int hop = 0; hop <= hub_redirects_max && !response.redirect_url.empty(); ++hop) {
    response = http::send_with_retries(request("HEAD", response.redirect_url), hub_tries);
    if (response.header("x-linked-etag") && response.header("x-linked-size")) break;
    if (file.etag.empty()) file.etag = response.header("x-linked-etag").value_or("");
  }
  if (!response.ok() && response.redirect_url.empty()) throw refusal(response).at(name);

  if (file.etag.empty()) file.etag = response.header("x-linked-etag").value_or(response.header("etag").value_or(""));
  file.etag = trimmed(file.etag.substr(file.etag.starts_with("W/") ? 2 : 0), "\"");
  if (!is_plain_file_name(file.etag)) throw nonsense(name);
  const std::string size =
      response.header("x-linked-size").value_or(response.ok() ? response.header("content-length").value_or("") : "");
  std::from_chars(size.data(), size.data() + size.size(), file.bytes);
  return file;
}

void HubRemote::download(const HubFile& file, const fs::path& partial, http::Progress progress) const {
  http::download({.request = request("GET", file.url),
                  .file = partial,
                  .bytes = file.bytes,
                  .tries = hub_tries,
                  .progress = std::move(progress),
                  .refusal = [&](const http::Response& response) { return refusal(response).at(file.name); }});
}

Error HubRemote::refusal(const http::Response& response) const {
  const std::string code = response.header("x-error-code").value_or("");
  const std::string hub = http::origin(endpoint_);
  const char* token_fix = token_.empty() ? "set HF_TOKEN" : "check that HF_TOKEN is current and may read it";
  if (code == "GatedRepo") {
    return {FailureClass::bad_config, fmt::format("{} is gated", id_.name),
            fmt::format("accept its terms at {}/{}, and {}", hub, id_.name, token_fix)};
  }
  if (code == "RevisionNotFound") {
    return {FailureClass::bad_config, fmt::format("{} has no revision {}", id_.name, id_.revision),
            "name one of its branches, tags or commits"};
  }
  if (response.status == 401 || response.status == 403 || response.status == 404) {
    return {FailureClass::bad_config,
            fmt::format("{} is no folder, and {} has no such model or will not show it (HTTP {})", id_.name, hub,
                        response.status),
            fmt::format("check the name; for a private or gated model, {}", token_fix)};
  }
  return {FailureClass::network, fmt::format("{} answered HTTP {} for {}", hub, response.status, id_.name),
          "try again later"};
}

Error HubRemote::nonsense(std::string_view about) const {
  return {FailureClass::network, fmt::format("{} did not answer as a hub does for {}", http::origin(endpoint_), about),
          "check HF_ENDPOINT, and any proxy on the way"};
}

}  // namespace hone::agent
