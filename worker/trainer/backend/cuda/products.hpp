#pragma once

#include <cublasLt.h>

#include <array>
#include <map>
#include <optional>

#include "worker/trainer/backend/cuda/context.hpp"
#include "worker/trainer/backend/ops.hpp"

namespace hone::trainer::gpu {

// Matrix products through cuBLASLt, and through our own kernel where it declines.
class Products {
 public:
  explicit Products(Context& context);

  void run(const Matmul& op);

 private:
  struct Problem;
  // Everything that the choice of an algorithm depends on.
  using Key = std::array<int64_t, 23>;
  using Choice = std::optional<cublasLtMatmulAlgo_t>;

  Choice choose(Problem& problem) const;
  bool run_library(const Matmul& op);

  Context& context_;
  Owned<cublasLtHandle_t, cublasLtDestroy> handle_;
  Buffer workspace_;
  std::map<Key, Choice> choices_;
  bool warned_ = false;
};

}  // namespace hone::trainer::gpu
