#pragma once

#include <map>
#include <string>

#include "worker/trainer/tensors/cursor.hpp"

namespace hone::trainer {

// Where each member of an uncompressed zip archive lies, by name. Throws Error(bad_config).
std::map<std::string, FilePart> list_zip(const File& file);

}  // namespace hone::trainer
