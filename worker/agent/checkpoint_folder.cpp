#include "worker/agent/checkpoint_folder.hpp"

#include <fmt/format.h>

#include "common/files.hpp"

namespace hone::agent {

Manifest verify_checkpoint(const fs::path& folder, int64_t step) {
  const auto damaged = [&](std::string_view how) {
    return Error(FailureClass::checkpoint, fmt::format("{} {}", (folder / manifest_name).string(), how),
                 "use an earlier checkpoint");
  };
  if (!fs::exists(folder / manifest_name)) throw damaged("is missing");
  Manifest manifest;
  try {
    read_json_file(folder / manifest_name, FailureClass::checkpoint).get_to(manifest);
  } catch (const Json::exception&) {
    throw damaged("is not a manifest");
  }
  if (manifest.format > checkpoint_format) {
    throw Error(FailureClass::bad_config, fmt::format("{} was written by a later release of hone", folder.string()),
                "resume it with that release");
  }
  if (manifest.step != step || manifest.files.empty()) throw damaged(fmt::format("does not describe step {}", step));
  verify_folder(folder, manifest.files);
  return manifest;
}

}  // namespace hone::agent
