#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "proto/spec/spec.hpp"

namespace hone::cli {

// Reads a spec file, applies each `key=value`, and checks the result. Its paths become absolute: from the file's own
// folder, or from the working directory for a setting. A model that is no folder but could be a hub id stays as it is.
JobSpec load_spec(const std::filesystem::path& file, const std::vector<std::string>& settings);

// Just the keys that the settings name, unchecked, with their paths made absolute in the same way.
Json read_settings(const std::vector<std::string>& settings);

// The settings of every job of a sweep: one list for each combination of the values in `key=a,b`.
std::vector<std::vector<std::string>> expand_sweeps(const std::vector<std::string>& sweeps);

}  // namespace hone::cli
