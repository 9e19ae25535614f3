#include "proto/hardware/support.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "proto/hardware/catalog.hpp"

namespace hone {
namespace {

using enum SupportLevel;

constexpr std::array<std::string_view, 4> level_names{"verified", "expected", "fallback", "unsupported"};
constexpr const char* retest = "check the device and its driver, then restart the worker to test it again";

bool is_cpu(const Device& device) { return device.accelerator == "cpu"; }

const Generation* generation_of(const Device& device) {
  return is_cpu(device) ? nullptr : find_generation(device.capability);
}

// "Ampere GPUs of capability 8.6".
std::string kind_of(const Device& device) {
  if (is_cpu(device)) return "CPUs";
  if (device.capability.empty()) return "recent GPUs";
  const Generation* generation = generation_of(device);
  return fmt::format("{}{}GPUs of capability {}", generation != nullptr ? generation->name : "",
                     generation != nullptr ? " " : "", device.capability);
}

// Builds one feature's answer. Nothing is supported on a device that failed its basic trial.
class Judge {
 public:
  Judge(const Device& device, std::string feature, std::string title)
      : device_(device), feature_(std::move(feature)), title_(std::move(title)) {
    if (const auto found = device.trials.find(feature_); found != device.trials.end()) trial_ = found->second;
  }

  bool passed() const { return trial_ && trial_->empty(); }
  bool failed() const { return trial_ && !trial_->empty(); }
  const std::string& fault() const { return trial_.value(); }

  Support say(SupportLevel status, std::string reason, std::string remedy = {}) const {
    if (const std::optional<std::string> defect = device_.defect())
      return {feature_, title_, unsupported, "the device failed its self-test: " + *defect, retest};
    return {feature_, title_, status, std::move(reason), std::move(remedy)};
  }

  Support untried(std::string remedy = {}) const {
    return say(expected, fmt::format("{} have what it takes, but no self-test has shown it here", kind_of(device_)),
               std::move(remedy));
  }

 private:
  const Device& device_;
  std::string feature_;
  std::string title_;
  std::optional<std::string> trial_;
};

// Why the table of generations rules cuDNN's attention out, if it does.
std::optional<std::string> bar_to_cudnn(const Device& device, int64_t head_size) {
  const Generation* generation = generation_of(device);
  if (generation != nullptr && generation->fast_head_size_max == 0)
    return fmt::format("cuDNN has no repeatable backward pass over packed rows on {}", kind_of(device));
  const int largest = generation != nullptr ? generation->fast_head_size_max : 128;
  if (head_size > largest || head_size % 8 != 0)
    return fmt::format("cuDNN takes head sizes that are multiples of 8, up to {}", largest);
  return std::nullopt;
}

}  // namespace

void to_json(Json& json, const SupportLevel& value) { json = level_names.at(static_cast<size_t>(value)); }

void from_json(const Json& json, SupportLevel& value) {
  const auto* const found = std::ranges::find(level_names, json.get<std::string>());
  value = found == level_names.end() ? unsupported : static_cast<SupportLevel>(found - level_names.begin());
}

HONE_DEFINE_JSON(Support, feature, title, status, reason, remedy);

std::string attention_feature(int64_t head_size) { return fmt::format("attention_{}", head_size); }

Support precision_support(const Device& device, const std::string& precision) {
  const Judge judge(device, precision, precision);
  if (judge.passed()) return judge.say(verified, "products and attention agreed with plain loops");
  if (judge.failed()) return judge.say(unsupported, "the self-test failed: " + judge.fault(), retest);
  if (std::ranges::count(device.precisions, precision) > 0) {
    // A device that a trainer has reported needs no other build.
    const Generation* generation = device.uuid.empty() ? generation_of(device) : nullptr;
    return judge.untried(generation != nullptr ? std::string(generation->build_advice) : "");
  }
  const std::string remedy = fmt::format("set precision to auto or {}", fmt::join(device.precisions, " or "));
  if (is_cpu(device)) return judge.say(unsupported, "hone's CPU trainer computes in fp32 only", remedy);
  return judge.say(unsupported, fmt::format("{} have no {} arithmetic", kind_of(device), precision),
                   remedy + ", or use a GPU of capability 8.0 or later");
}

Support attention_support(const Device& device, int64_t head_size, const std::string& precision) {
  const Judge judge(device, attention_feature(head_size), fmt::format("Fast attention, head size {}", head_size));
  if (is_cpu(device))
    return judge.say(fallback, "fused attention is for GPUs, so the CPU's own runs", "use a GPU for speed");
  const auto fall_back = [&](const std::string& why, std::string remedy) {
    const std::string room =
        device.shared_memory_bytes == 0
            ? ""
            : fmt::format(" and fits a block's {} KiB of shared memory", device.shared_memory_bytes >> 10);
    return judge.say(fallback, fmt::format("{}; hone's own attention runs instead, which is slower{}", why, room),
                     std::move(remedy));
  };
  const std::string newer = "none is needed; an H100, H200 or B200 would be faster";
  const std::optional<std::string> bar = judge.passed() ? std::nullopt : bar_to_cudnn(device, head_size);
  if (bar) return fall_back(*bar, bar_to_cudnn(device, usual_head_sizes.front()) ? newer : "");
  if (precision == "fp32") return fall_back("it needs bf16 or fp16", "set precision to auto");
  if (judge.passed()) return judge.say(verified, "cuDNN agreed with plain loops, forward and backward");
  return judge.failed() ? fall_back(judge.fault(), "try a later cuDNN") : judge.untried();
}

Support quantisation_support(const Device& device, const std::string& format) {
  const Judge judge(device, format, format + " weights");
  if (format != "fp8") {
    if (judge.passed()) return judge.say(verified, "weights came back as close as the format allows");
    return judge.failed() ? judge.say(unsupported, "the self-test failed: " + judge.fault(), retest) : judge.untried();
  }
  if (judge.passed()) return judge.say(verified, "products in FP8 agreed with plain loops");
  const Generation* generation = generation_of(device);
  const bool lacks_fp8 = is_cpu(device) || (generation != nullptr && !generation->fp8);
  if (!lacks_fp8 && !judge.failed()) return judge.untried();
  const std::string why = lacks_fp8 ? fmt::format("{} have no FP8 arithmetic", kind_of(device)) : judge.fault();
  return judge.say(fallback, why + ", so fp8 only saves memory", "int8 is closer to the weights, at the same size");
}

Support resume_support(const Device& device) {
  const Judge judge(device, resume_feature, "Resume to the same bits");
  if (judge.passed()) return judge.say(verified, "every trial gave the same bits twice");
  if (!judge.failed()) return judge.untried();
  return judge.say(fallback, judge.fault() + ", so a resumed run differs in rounding", retest);
}

Support collectives_support(const Device& device) {
  const std::string library = is_cpu(device) ? "Gloo" : "NCCL";
  const Judge judge(device, collectives_feature, "Several devices");
  if (judge.passed()) return judge.say(verified, library + " started and summed here; each job tests its own links");
  if (!judge.failed()) return judge.untried();
  return judge.say(unsupported, judge.fault(),
                   fmt::format("mend {} and restart the worker, or use one device", library));
}

std::vector<Support> support_of(const Device& device) {
  std::vector<Support> all;
  for (const char* precision : {"fp32", "bf16", "fp16"}) all.push_back(precision_support(device, precision));
  for (const int64_t head_size : usual_head_sizes) all.push_back(attention_support(device, head_size, "bf16"));
  for (const char* format : {"int8", "nf4", "fp8"}) all.push_back(quantisation_support(device, format));
  all.push_back(resume_support(device));
  all.push_back(collectives_support(device));
  return all;
}

}  // namespace hone
