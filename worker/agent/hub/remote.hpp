#pragma once

#include <filesystem>
#include <set>
#include <stop_token>
#include <string>

#include "common/error.hpp"
#include "common/http/client.hpp"
#include "worker/agent/hub/hub_id.hpp"

namespace hone::agent {

struct HubListing {
  std::string commit;
  std::set<std::string> files;
};

struct HubFile {
  std::string name;
  std::string url;
  std::string etag;    // Safe as a file name.
  uint64_t bytes = 0;  // 0 when unknown.
};

// One model at $HF_ENDPOINT. A hub that is away is Error(network); one that says no is Error(bad_config).
class HubRemote {
 public:
  HubRemote(HubId id, std::stop_token stop);

  // `hurry` asks once and waits less, for when the cache could answer instead.
  HubListing list(bool hurry) const;
  HubFile describe(const std::string& commit, const std::string& name) const;
  // Completes `partial`.
  void download(const HubFile& file, const std::filesystem::path& partial, http::Progress progress) const;

 private:
  http::Request request(std::string method, std::string url) const;
  Error refusal(const http::Response& response) const;
  Error nonsense(std::string_view about) const;

  HubId id_;
  std::stop_token stop_;
  std::string endpoint_;
  std::string token_;
};

}  // namespace hone::agent
