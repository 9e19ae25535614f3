#pragma once

#include "proto/messages/records.hpp"

namespace hone::cli {

void print_preflight(const Preflight& report, bool as_json);

}  // namespace hone::cli
