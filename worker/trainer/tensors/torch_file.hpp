#pragma once

#include "worker/trainer/tensors/safetensors.hpp"

namespace hone::trainer {

// The tensors of a state_dict that torch.save wrote, as a zip archive or in the format before PyTorch 1.6. Reads only
// what describes them, and runs nothing. Throws Error(bad_config) naming the file.
StoredTensors open_torch_file(const fs::path& path);

}  // namespace hone::trainer
