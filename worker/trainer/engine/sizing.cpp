#include "worker/trainer/engine/sizing.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/words.hpp"
#include "worker/trainer/parallel/ordered_sums.hpp"

namespace hone::trainer {
namespace {

constexpr int64_t mib = int64_t{1} << 20;

struct AcceleratorTraits {
  int64_t tokens_enough;  // A larger pass is no faster.
  int64_t tokens_least;   // Below this, recomputing costs less than shrinking the pass further.
  int64_t workspace_bytes;
  // The libraries' code, plans and graphs. NCCL's buffers are taken before the free memory is measured.
  int64_t unseen_bytes;
  FailureClass out_of_memory;
};

AcceleratorTraits traits_of(const Device& device) {
  if (device.accelerator == "cuda") return {16384, 2048, 48 * mib, 512 * mib, FailureClass::gpu_oom};
  return {1024, 256, 2 * mib, 64 * mib, FailureClass::host_oom};
}

// Of a run that has the least memory to spare. Such calls still fill most GPUs.
constexpr int64_t frugal_attention_tokens = 2048;

bool has_precision(const Device& device, const std::string& precision) {
  return std::ranges::count(device.precisions, precision) > 0;
}

std::string choose_precision(const Job& job, const Device& device) {
  const std::string& asked = job.spec.precision;
  if (device.precisions.empty()) return asked != "auto" ? asked : device.accelerator == "cuda" ? "bf16" : "fp32";
  if (asked == "auto") return device.precisions.front();
  if (has_precision(device, asked)) return asked;
  const Support lack = precision_support(device, asked);
  throw Error(FailureClass::unsupported_hardware,
              fmt::format("precision: {} cannot train in {}: {}", device.name, asked, lack.reason), lack.remedy);
}

bool fits(const Job& job, const Sizing& sizing, const Device& device, double share) {
  return device.memory_bytes == 0 ||
         static_cast<double>(needed_memory(job, sizing, device)) <= share * static_cast<double>(device.memory_bytes);
}

Sizing roomy_sizing(const Job& job, const Device& device, int ranks, const std::string& precision) {
  if (job.spec.quantize != "none") {
    const Support support = quantisation_support(device, job.spec.quantize);
    if (support.status == SupportLevel::unsupported) {
      throw Error(
          FailureClass::unsupported_hardware,
          fmt::format("quantize: {} cannot hold {} weights: {}", device.name, job.spec.quantize, support.reason),
          support.remedy);
    }
  }
  return {.precision = precision,
          .micro_batch_tokens = job.spec.train.micro_batch_tokens.value_or(traits_of(device).tokens_enough),
          .ranks = ranks,
          .sharding = job.spec.resources.sharding,
          .methods = choose_methods(job, device, precision, ranks)};
}

Sizing recomputing_all(const Job& job, Sizing sizing) {
  sizing.recomputed_layers = job.model.layers();
  sizing.attention_tokens = frugal_attention_tokens;
  return sizing;
}

// With as few layers recomputed as fit and as the spec allows. That moves no bits.
std::optional<Sizing> with_least_recomputation(const Job& job, Sizing sizing, const Device& device, double share) {
  const int64_t layers = job.model.layers();
  const std::optional<bool> asked = job.spec.train.recompute;
  int64_t least = asked == true ? layers : 0;
  int64_t most = asked == false ? 0 : layers;
  const auto fits_with = [&](int64_t count) {
    sizing.recomputed_layers = count;
    return fits(job, sizing, device, share);
  };
  if (fits_with(least)) return sizing;
  if (!fits_with(most)) return std::nullopt;
  while (most - least > 1) {
    const int64_t middle = (least + most) / 2;
    (fits_with(middle) ? most : least) = middle;
  }
  sizing.recomputed_layers = most;
  return sizing;
}

// An estimate, relative to large passes that recompute nothing. A layer's forward pass without its last product is two
// fifths of its work, and each pass has a fixed cost.
double relative_time(const Job& job, const Sizing& sizing, const Device& device) {
  const double recomputed = static_cast<double>(sizing.recomputed_layers) / static_cast<double>(job.model.layers());
  const double overhead = static_cast<double>(traits_of(device).tokens_least) / 8;
  return (1 + 0.4 * recomputed) * (1 + overhead / static_cast<double>(Learner::pass_tokens(job, sizing)));
}

std::optional<Sizing> fastest_that_fits(const Job& job, const Sizing& roomy, const Device& device) {
  // The margin is for the copy that a checkpoint takes, and for whatever else starts on the machine.
  constexpr double share = 0.9;
  const int64_t least = job.spec.train.micro_batch_tokens.value_or(traits_of(device).tokens_least);
  std::vector<Sizing> fitting;
  for (Sizing sizing = roomy; sizing.micro_batch_tokens >= least; sizing.micro_batch_tokens /= 2) {
    std::optional<Sizing> found;
    if (job.spec.train.recompute != true) found = with_least_recomputation(job, sizing, device, share);
    if (!found) found = with_least_recomputation(job, recomputing_all(job, sizing), device, share);
    if (found) fitting.push_back(*found);
  }
  if (fitting.empty()) return std::nullopt;
  return std::ranges::min(fitting, {}, [&](const Sizing& sizing) { return relative_time(job, sizing, device); });
}

bool would_fit(const Job& job, const Device& device, int ranks, double share) {
  return fits(job, frugal_sizing(job, device, ranks), device, share);
}

Adapter as_lora(const Job& job) {
  JobSpec spec = job.spec;
  spec.adapter.type = "lora";
  spec.adapter.targets.clear();
  return {job.model, spec, {}, job.first().data.classes, job.base()};
}

std::string what_would_fit(Job job, int ranks, const Device& device) {
  constexpr int ranks_suggested_max = 64;
  job.spec.train.micro_batch_tokens.reset();
  job.spec.train.recompute.reset();
  if (would_fit(job, device, ranks, 1)) return "leave train.micro_batch_tokens and train.recompute at auto";

  std::vector<std::string> ways;
  const auto try_setting = [&](std::string& setting, const std::string& value, std::string_view key) {
    const std::string before = std::exchange(setting, value);
    const bool helps = would_fit(job, device, ranks, 1);
    if (helps) ways.push_back(fmt::format("set {} to {}", key, value));
    setting = before;
    return helps;
  };
  if (has_precision(device, "fp16")) try_setting(job.spec.precision, "fp16", "precision");
  const auto try_quantizing = [&](std::string_view key) {
    return try_setting(job.spec.quantize, "int8", key) || try_setting(job.spec.quantize, "nf4", key);
  };
  if (!job.first().adapter.layout.is_full()) {
    try_quantizing("quantize");
  } else if (job.spec.weights != "random") {
    const Adapter full = std::exchange(job.members.front().adapter, as_lora(job));
    if (would_fit(job, device, ranks, 1)) {
      ways.emplace_back("set adapter.type to lora");
    } else {
      try_quantizing("adapter.type to lora and quantize");
    }
    job.members.front().adapter = full;
  }
  job.spec.resources.sharding = "zero3";
  for (int count = std::max(ranks, 2); count <= ranks_suggested_max; ++count) {
    if (!would_fit(job, device, count, 0.9)) continue;
    ways.push_back(
        fmt::format("split the model, with resources.sharding at zero3 and resources.devices at {} or more", count));
    break;
  }
  if (job.members.size() > 1) ways.emplace_back("share the adapters between several jobs");
  if (ways.empty()) return "lower data.max_length, or use a smaller model or a larger device";
  return fmt::to_string(fmt::join(ways, "; or "));
}

}  // namespace

uint64_t predicted_memory(const Job& job, const Sizing& sizing, const Device& device) {
  return Learner::bytes_needed(job, sizing) + traits_of(device).workspace_bytes + sum_scratch_bytes(sizing.ranks);
}

uint64_t needed_memory(const Job& job, const Sizing& sizing, const Device& device) {
  return predicted_memory(job, sizing, device) + traits_of(device).unseen_bytes;
}

Footprint footprint_of(const Job& job, const Sizing& sizing, const Device& device) {
  Sizing unpadded = sizing;  // A repair halves the tokens until they are the longest row's.
  unpadded.methods.padding = false;
  return {.memory_bytes = needed_memory(job, sizing, device),
          .pass_tokens = Learner::pass_tokens(job, unpadded),
          .efficient_tokens = traits_of(device).tokens_least,
          .longest_row = job.longest_row(),
          .recompute = sizing.recomputed_layers == job.model.layers()};
}

Sizing frugal_sizing(const Job& job, const Device& device, int ranks) {
  Sizing sizing = roomy_sizing(job, device, ranks, choose_precision(job, device));
  sizing.micro_batch_tokens = job.spec.train.micro_batch_tokens.value_or(traits_of(device).tokens_least);
  sizing = recomputing_all(job, sizing);
  if (job.spec.train.recompute == false) sizing.recomputed_layers = 0;
  return sizing;
}

Sizing choose_sizing(const Job& job, const Device& device, int ranks, const std::optional<Sizing>& earlier) {
  const bool same_precision = earlier && job.spec.precision == "auto" && has_precision(device, earlier->precision);
  const Sizing roomy =
      roomy_sizing(job, device, ranks, same_precision ? earlier->precision : choose_precision(job, device));
  if (earlier) {
    Sizing kept = roomy;
    kept.micro_batch_tokens = job.spec.train.micro_batch_tokens.value_or(earlier->micro_batch_tokens);
    kept.attention_tokens = earlier->attention_tokens;
    for (const double share : {0.9, 1.0}) {
      if (const std::optional<Sizing> found = with_least_recomputation(job, kept, device, share)) return *found;
    }
  }
  const std::optional<Sizing> fastest = fastest_that_fits(job, roomy, device);
  return fastest ? *fastest : frugal_sizing(job, device, ranks);
}

std::optional<Error> memory_shortage(const Job& job, const Sizing& sizing, const Device& device) {
  if (fits(job, sizing, device, 1)) return std::nullopt;
  return Error(
      traits_of(device).out_of_memory,
      fmt::format("the job needs {} of memory, and {} has {} free", format_bytes(needed_memory(job, sizing, device)),
                  device.name, format_bytes(device.memory_bytes)),
      what_would_fit(job, sizing.ranks, device));
}

}  // namespace hone::trainer
