#pragma once

#include <algorithm>
#include <cstdint>

namespace hone::trainer {

// In fp16, small gradients vanish and large ones overflow. So the loss is multiplied by about the largest power of two
// that overflows nowhere, and the gradients are divided by it once they are in f32.
struct LossScale {
  double value = 0x1p16;
  int64_t clean_steps = 0;  // Since it last changed.

  void note_clean_step() {
    constexpr int64_t steps_to_grow = 200;  // Growing too far costs one repeated step.
    if (++clean_steps == steps_to_grow) *this = {std::min(2 * value, 0x1p24)};
  }

  // Returns false if the overflow is none of the scale's doing.
  bool back_off() {
    if (value <= 1) return false;
    *this = {value / 2};
    return true;
  }
};

}  // namespace hone::trainer
