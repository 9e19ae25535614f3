#pragma once

#include <array>
#include <string_view>

namespace hone {

// The trainer's optimizations, as train.disabled_optimizations, HONE_METHODS and a run's plan name them.
inline constexpr auto optimization_names =
    std::to_array<std::string_view>({"cudnn_attention", "flash_attention", "fused_backward", "padding", "widening",
                                     "fused_dropout", "async_offload", "fp8_products", "graphs", "tuning"});

// In train.disabled_optimizations, this word stands for every optimization.
inline constexpr std::string_view all_optimizations = "all";

}  // namespace hone
