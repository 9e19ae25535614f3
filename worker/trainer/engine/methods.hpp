#pragma once

#include "worker/trainer/engine/job.hpp"

namespace hone::trainer {

// The ways of saving time that a run takes. All but the last three move bits.
struct Methods {
  bool widening = false;       // Adapters ride inside the base products; see Linear.
  bool fp8_products = false;   // With fp8 weights.
  bool padding = false;        // Passes are filled up to a multiple of padding_unit tokens, so that their shapes recur.
  bool fused_backward = true;  // The backward kernels of norms and gates also rebuild their forward outputs.
  bool fused_dropout = true;   // LoRA's dropout mask is applied inside the adapter's matmuls.
  bool graphs = false;         // The back end may replay a pass whose shape it has seen.
  bool tuning = false;         // It may time its libraries' algorithms.
  bool cudnn = false;          // Attention is expected to need cuDNN's workspace.

  // The names of those that move bits and are taken.
  std::string describe() const;
};

// Products work in tiles of this many tokens anyway.
inline constexpr int64_t padding_unit = 128;

// What pays on this device, by its generation and its self-test. HONE_METHODS, such as "-graphs,+widening", overrides
// that where the job allows; it throws Error(environment) for a name that it does not know.
Methods choose_methods(const Job& job, const Device& device, const std::string& precision, int ranks);

}  // namespace hone::trainer
