#pragma once

// What hone can do on a device, and how that is known: a pure function of what the device reported.

#include <array>

#include "proto/hardware/device.hpp"

namespace hone {

enum class SupportLevel {
  verified,     // The self-test showed it on this very device.
  expected,     // Its generation has it, but it was not tried.
  fallback,     // Jobs run, by a slower way.
  unsupported,  // Jobs that need it do not run.
};
HONE_DECLARE_JSON(SupportLevel);

struct Support {
  std::string feature;
  std::string title;
  SupportLevel status = SupportLevel::unsupported;
  std::string reason;  // These two are worded as an Error's cause and fix; the remedy may be empty.
  std::string remedy;

  bool works() const { return status == SupportLevel::verified || status == SupportLevel::expected; }
};
HONE_DECLARE_JSON(Support);

// Names of features, and so of trials, besides the precisions' and the quantisations' own.
inline constexpr const char* resume_feature = "exact_resume";
inline constexpr const char* collectives_feature = "collectives";
std::string attention_feature(int64_t head_size);
inline constexpr std::array<int64_t, 3> usual_head_sizes{64, 128, 256};

Support precision_support(const Device& device, const std::string& precision);
Support attention_support(const Device& device, int64_t head_size, const std::string& precision);
// For fp8, `fallback` means that the weights are held so, and widened for each product.
Support quantisation_support(const Device& device, const std::string& format);
Support resume_support(const Device& device);
Support collectives_support(const Device& device);

// Every feature, in the same order for every device.
std::vector<Support> support_of(const Device& device);

}  // namespace hone
