#include "worker/trainer/engine/sizing.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/words.hpp"

namespace hone::trainer {
namespace {

struct AcceleratorTraits {
  int64_t tokens_enough;  // A larger pass is no faster.
  int64_t tokens_least;   // Below this, recomputing costs less than shrinking the pass further.
  FailureClass out_of_memory;
};

AcceleratorTraits traits_of(const Device& device) {
  if (device.accelerator == "cuda") return {16384, 2048, FailureClass::gpu_oom};
  return {1024, 256, FailureClass::host_oom};
}

// An estimate of what a back end and its libraries hold besides the run's own buffers.
uint64_t workspace_allowance(const Job& job, const Sizing& sizing, const Device& device) {
  constexpr int64_t mib = int64_t{1} << 20;
  if (device.accelerator != "cuda") return 64 * mib;  // NCCL's buffers are taken before the free memory is measured.
  const SupportLevel fast = attention_support(device, job.model.head_size(), sizing.precision).status;
  if (fast != SupportLevel::verified && fast != SupportLevel::expected) return 256 * mib;
  // cuDNN's repeatable backward pass keeps a row's scores in bf16; rows too long for that take another path.
  const int64_t scores = job.model.heads() * job.longest_row() * job.longest_row() * size_of(DType::bf16);
  return 2048 * mib + std::clamp(scores, 512 * mib, 4096 * mib);
}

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
         static_cast<double>(predicted_memory(job, sizing, device)) <= share * static_cast<double>(device.memory_bytes);
}

// What the spec leaves open, from the fastest to the most frugal.
std::vector<Sizing> candidates(const Job& job, const Device& device, int ranks) {
  const TrainSpec& train = job.spec.train;
  const AcceleratorTraits traits = traits_of(device);
  const std::string precision = choose_precision(job, device);
  std::vector<Sizing> found;
  for (const bool recompute : {false, true}) {
    if (train.recompute.value_or(recompute) != recompute) continue;
    for (int64_t tokens = traits.tokens_enough; tokens >= traits.tokens_least; tokens /= 2) {
      found.push_back(
          {precision, train.micro_batch_tokens.value_or(tokens), recompute, ranks, job.spec.resources.sharding});
    }
  }
  return found;
}

std::string what_would_fit(const Job& job, Sizing sizing, const Device& device) {
  constexpr int ranks_suggested_max = 64;
  sizing.micro_batch_tokens = traits_of(device).tokens_least;
  sizing.recompute = true;
  if (fits(job, sizing, device, 1)) return "leave train.micro_batch_tokens and train.recompute at auto";
  sizing.sharding = "zero3";
  for (sizing.ranks = std::max(sizing.ranks, 2); sizing.ranks <= ranks_suggested_max; ++sizing.ranks) {
    if (fits(job, sizing, device, 0.9))
      return fmt::format("split the model, with resources.sharding at zero3 and resources.devices at {} or more",
                         sizing.ranks);
  }
  return "lower data.max_length, or use a smaller model or a larger device";
}

}  // namespace

uint64_t predicted_memory(const Job& job, const Sizing& sizing, const Device& device) {
  return Learner::bytes_needed(job, sizing) + workspace_allowance(job, sizing, device);
}

Footprint footprint_of(const Job& job, const Sizing& sizing, const Device& device) {
  return {.memory_bytes = predicted_memory(job, sizing, device),
          .pass_tokens = Learner::pass_tokens(job, sizing),
          .efficient_tokens = traits_of(device).tokens_least,
          .longest_row = job.longest_row(),
          .recompute = sizing.recompute};
}

Sizing frugal_sizing(const Job& job, const Device& device, int ranks) { return candidates(job, device, ranks).back(); }

Sizing choose_sizing(const Job& job, const Device& device, int ranks, const std::optional<Sizing>& earlier) {
  std::vector<Sizing> sizings = candidates(job, device, ranks);
  if (earlier) {
    const TrainSpec& train = job.spec.train;
    const bool same_precision = job.spec.precision == "auto" && has_precision(device, earlier->precision);
    Sizing kept{same_precision ? earlier->precision : sizings.front().precision,
                train.micro_batch_tokens.value_or(earlier->micro_batch_tokens),
                train.recompute.value_or(earlier->recompute), ranks, job.spec.resources.sharding};
    if (fits(job, kept, device, 1)) return kept;
    // Recomputing moves no bits, so it comes before a smaller pass.
    kept.recompute = train.recompute.value_or(true);
    sizings.insert(sizings.begin(), kept);
  }
  // The margin is for the copy that a checkpoint takes, and for whatever else starts on the machine.
  const auto found =
      std::ranges::find_if(sizings, [&](const Sizing& sizing) { return fits(job, sizing, device, 0.9); });
  return found == sizings.end() ? sizings.back() : *found;
}

std::optional<Error> memory_shortage(const Job& job, const Sizing& sizing, const Device& device) {
  if (fits(job, sizing, device, 1)) return std::nullopt;
  return Error(
      traits_of(device).out_of_memory,
      fmt::format("the job needs {} of memory, and {} has {} free", format_bytes(predicted_memory(job, sizing, device)),
                  device.name, format_bytes(device.memory_bytes)),
      what_would_fit(job, sizing, device));
}

}  // namespace hone::trainer
