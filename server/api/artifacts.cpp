// A job's result, checkpoints and trace, as single files or as tar archives.

#include <fmt/format.h>

#include <algorithm>

#include "server/api/call.hpp"
#include "server/api/tar.hpp"

namespace hone::server {
namespace {

constexpr std::string_view tar_suffix = ".tar";

Response archive_response(const Blobs& blobs, const std::string& folder, std::span<const FileDigest> files,
                          Instant time) {
  const std::string root = fs::path(folder).filename().string();
  Response response = download_response(root + std::string(tar_suffix));
  for (const FileDigest& file : files) {
    response.body.emplace_back(tar_header(fmt::format("{}/{}", root, file.name), file.bytes, time));
    response.body.emplace_back(require_blob(blobs, file.sha256));
    response.body.emplace_back(tar_padding(file.bytes));
  }
  response.body.emplace_back(tar_end());
  return response;
}

std::optional<Response> find_artifact(Store& store, const JobRow& job, const std::string& path) {
  if (path.ends_with(tar_suffix) && path != tar_suffix) {
    const std::string folder = path.substr(0, path.size() - tar_suffix.size());
    const std::vector<FileDigest> files = store.folder(job.id, folder);
    if (!files.empty()) return archive_response(store.blobs(), folder, files, job.finished_at.value_or(job.created_at));
  }
  const size_t slash = path.rfind('/');
  const std::vector<FileDigest> files =
      store.folder(job.id, slash == std::string::npos ? trace_folder : path.substr(0, slash));
  const auto file = std::ranges::find(files, path.substr(slash + 1), &FileDigest::name);
  if (slash == 0 || file == files.end()) return std::nullopt;
  Response response = download_response(file->name);
  response.body.emplace_back(require_blob(store.blobs(), file->sha256));
  return response;
}

}  // namespace

Reply list_artifacts(const Call& call) {
  return list_response(call, Order::oldest_first, [&](Store& store, const Page& page) {
    return store.artifacts(require_job(store, call.id()).id, page);
  });
}

Reply get_artifact(const Call& call) {
  const std::string& path = call.parameters.at("path");
  std::optional<Response> response;
  call.controller.read([&](Store& store) {
    const JobRow job = require_job(store, call.id());
    response = find_artifact(store, job, path);
    if (response) return;
    if (job.client && job.client->output)
      throw not_found("artifact", path,
                      fmt::format("{} keeps them in {}", job.client->describe(), *job.client->output));
    const bool too_early = path.starts_with(result_folder) && job.status != Status::succeeded;
    throw not_found("artifact", path,
                    too_early ? fmt::format("a job has its adapter once it succeeds, and this one's status is {}",
                                            to_string(job.status))
                              : fmt::format("see GET /v1/jobs/{}/artifacts for the paths", job.id));
  });
  return std::move(*response);
}

}  // namespace hone::server
