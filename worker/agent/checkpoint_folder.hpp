#pragma once

#include <filesystem>

#include "proto/messages/manifest.hpp"

namespace hone::agent {

// Checks every file of a checkpoint against its manifest. Throws Error(checkpoint) if it is damaged, and
// Error(bad_config) if a later release of hone wrote it.
Manifest verify_checkpoint(const std::filesystem::path& folder, int64_t step);

}  // namespace hone::agent
