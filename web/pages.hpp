#pragma once

#include <span>

#include "server/pages.hpp"

namespace hone::web {

// The dashboard, as the build has bundled it.
std::span<const server::StaticFile> pages();

}  // namespace hone::web
