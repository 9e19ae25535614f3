#pragma once

// The parts of a GNU tar archive that go around its files' bytes, so that one can be streamed with a known length.

#include <cstdint>
#include <string>
#include <string_view>

#include "common/clock.hpp"

namespace hone::server {

std::string tar_header(std::string_view path, uint64_t bytes, Instant modified);
std::string tar_padding(uint64_t bytes);
std::string tar_end();

}  // namespace hone::server
