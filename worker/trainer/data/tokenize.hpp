#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "worker/trainer/data/encoder.hpp"
#include "worker/trainer/data/token_file.hpp"

namespace hone::trainer {

struct RowLimits {
  int64_t vocabulary = 0;
  int64_t max_length = 0;
  std::string overlong;  // cut, drop or error.
};

// Streams the rows of `files` into `writer`. Neither the result nor the error thrown depends on `threads`.
TokenSummary tokenize_files(std::span<const piped::LocalFile> files, const Encoder& encoder, const RowLimits& limits,
                            int threads, TokenWriter& writer);

}  // namespace hone::trainer
