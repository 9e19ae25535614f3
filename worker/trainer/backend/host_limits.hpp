#pragma once

// What the kernel says that this process may use of its machine.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace hone::trainer {

// What follows the colon on each line that starts with `label`.
std::vector<std::string> values_in(const char* path, std::string_view label);

// The tightest limit in this file of the process's control group and those above it. A limit is one number, or a
// quota and its period; "max" is none.
std::optional<double> group_limit(const char* name);

// Within the control group's limit; 0 when unknown.
uint64_t free_memory();

}  // namespace hone::trainer
