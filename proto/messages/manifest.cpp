#include "proto/messages/manifest.hpp"

namespace hone {

HONE_DEFINE_JSON(Manifest, format, step, files, fingerprints, plan, state);

}  // namespace hone
