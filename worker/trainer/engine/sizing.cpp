#include "worker/trainer/engine/sizing.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/environment.hpp"
#include "common/words.hpp"
#include "worker/trainer/backend/host_limits.hpp"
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
// The tile that recovery sets when it turns offloading on.
constexpr int64_t recovery_tile_tokens = 2048;

// A CPU's memory is the host's, so offloading frees none of it.
bool has_own_memory(const Device& device) { return device.accelerator != "cpu"; }

// Tiling and offloading go beyond recomputation, so `auto` takes neither in a job that has turned that off.
bool may_tile(const Job& job) { return !job.spec.train.mlp_tile_tokens && job.spec.train.recompute != false; }

bool may_offload(const Job& job, const Device& device) {
  return !job.spec.train.offload && job.spec.train.recompute != false && has_own_memory(device);
}

bool host_holds(const Job& job, const Sizing& sizing, const Device& device, HostMemory host) {
  return !host || !has_own_memory(device) || Learner::offloaded_bytes(job, sizing) <= *host;
}

// Takes out of a sizing what its passes will not use, so that the plan says what runs.
Sizing settled(const Job& job, Sizing sizing) {
  sizing.mlp_tile_tokens = Passes::limits_of(job, sizing).mlp_tile_tokens;
  sizing.methods.graphs &= !sizing.offload;
  return sizing;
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
          .methods = choose_methods(job, device, precision, ranks),
          .mlp_tile_tokens = job.spec.train.mlp_tile_tokens.value_or(0),
          .offload = job.spec.train.offload.value_or(false)};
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
// fifths of its work, and each pass has a fixed cost. The MLP is three quarters of both; a tiled one is recomputed in
// every layer, and pays its fixed cost for each tile.
double relative_time(const Job& job, const Sizing& sizing, const Device& device) {
  constexpr double mlp_share = 0.75;
  const PassLimits limits = Passes::limits_of(job, sizing);
  const double layers = static_cast<double>(sizing.recomputed_layers) / static_cast<double>(job.model.layers());
  const double recomputed = limits.mlp_tile_tokens > 0 ? mlp_share + (1 - mlp_share) * layers : layers;
  const double overhead = static_cast<double>(traits_of(device).tokens_least) / 8;
  const double passes_per_token = mlp_share / static_cast<double>(limits.tokens_through(mlp_in)) +
                                  (1 - mlp_share) / static_cast<double>(limits.tokens);
  return (1 + 0.4 * recomputed) * (1 + overhead * passes_per_token);
}

// Tries each of the sizings at each pass size.
std::optional<Sizing> fastest_that_fits(const Job& job, std::span<const Sizing> roomy, const Device& device,
                                        HostMemory host) {
  // The margin is for the copy that a checkpoint takes, and for whatever else starts on the machine.
  constexpr double share = 0.9;
  const int64_t least = job.spec.train.micro_batch_tokens.value_or(traits_of(device).tokens_least);
  std::vector<Sizing> fitting;
  for (Sizing sizing : roomy) {
    for (; sizing.micro_batch_tokens >= least; sizing.micro_batch_tokens /= 2) {
      if (!host_holds(job, sizing, device, host)) continue;
      std::optional<Sizing> found;
      if (job.spec.train.recompute != true) found = with_least_recomputation(job, sizing, device, share);
      if (!found) found = with_least_recomputation(job, recomputing_all(job, sizing), device, share);
      if (found) fitting.push_back(*found);
    }
  }
  if (fitting.empty()) return std::nullopt;
  return std::ranges::min(fitting, {}, [&](const Sizing& sizing) { return relative_time(job, sizing, device); });
}

// Tiling comes in only if recomputation is not enough. Offloading comes last, since it locks host memory that the rest
// of the machine then lacks.
std::optional<Sizing> cheapest_that_fits(const Job& job, const Sizing& roomy, const Device& device, HostMemory host) {
  std::vector<Sizing> choices{roomy};
  if (auto found = fastest_that_fits(job, choices, device, host)) return found;
  if (may_tile(job)) {
    for (int64_t tile = traits_of(device).tokens_enough; tile >= traits_of(device).tokens_least; tile /= 2)
      choices.emplace_back(roomy).mlp_tile_tokens = tile;
    if (auto found = fastest_that_fits(job, std::span(choices).subspan(1), device, host)) return found;
  }
  if (!may_offload(job, device)) return std::nullopt;
  for (Sizing& choice : choices) choice.offload = true;
  return fastest_that_fits(job, choices, device, host);
}

// Keeps all of an earlier attempt's sizing that moves bits. Offloading moves none, so it may change if it must.
std::optional<Sizing> resumed_sizing(const Job& job, Sizing sizing, const Sizing& earlier, const Device& device,
                                     HostMemory host) {
  sizing.micro_batch_tokens = job.spec.train.micro_batch_tokens.value_or(earlier.micro_batch_tokens);
  sizing.attention_tokens = earlier.attention_tokens;
  sizing.mlp_tile_tokens = job.spec.train.mlp_tile_tokens.value_or(earlier.mlp_tile_tokens);
  const std::vector<bool> offloads =
      may_offload(job, device) ? std::vector{earlier.offload, !earlier.offload} : std::vector{sizing.offload};
  for (const bool offload : offloads) {
    sizing.offload = offload;
    if (!host_holds(job, sizing, device, host)) continue;
    for (const double share : {0.9, 1.0}) {
      if (auto found = with_least_recomputation(job, sizing, device, share)) return found;
    }
  }
  return std::nullopt;
}

bool would_fit(const Job& job, const Device& device, int ranks, HostMemory host, double share) {
  return fits(job, frugal_sizing(job, device, ranks, host), device, share);
}

// Returns the keys that it has put back to `auto`.
std::vector<std::string_view> reset_memory_keys(TrainSpec& train) {
  std::vector<std::string_view> keys;
  if (std::exchange(train.micro_batch_tokens, std::nullopt)) keys.emplace_back("train.micro_batch_tokens");
  if (std::exchange(train.recompute, std::nullopt).has_value()) keys.emplace_back("train.recompute");
  if (std::exchange(train.mlp_tile_tokens, std::nullopt)) keys.emplace_back("train.mlp_tile_tokens");
  if (std::exchange(train.offload, std::nullopt).has_value()) keys.emplace_back("train.offload");
  return keys;
}

Adapter as_lora(const Job& job) {
  JobSpec spec = job.spec;
  spec.adapter.type = "lora";
  spec.adapter.targets.clear();
  return {job.model, spec, {}, job.first().data.classes, job.base()};
}

std::string what_would_fit(Job job, const Sizing& sizing, const Device& device, HostMemory host) {
  constexpr int ranks_suggested_max = 64;
  const int ranks = sizing.ranks;
  job.spec.precision = sizing.precision;  // On a resume, `auto` stands for the run's own.
  const std::vector<std::string_view> keys = reset_memory_keys(job.spec.train);
  if (!keys.empty() && would_fit(job, device, ranks, host, 1))
    return fmt::format("leave {} at auto", fmt::join(keys, " and "));

  std::vector<std::string> ways;
  if (const Sizing offloading = frugal_sizing(job, device, ranks, {});
      offloading.offload && fits(job, offloading, device, 1)) {
    ways.push_back(fmt::format("use a machine that can spare {} of host memory for each device",
                               format_bytes(Learner::offloaded_bytes(job, offloading))));
  }
  const auto try_setting = [&](std::string& setting, const std::string& value, std::string_view key) {
    const std::string before = std::exchange(setting, value);
    const bool helps = would_fit(job, device, ranks, host, 1);
    if (helps) ways.push_back(fmt::format("set {} to {}", key, value));
    setting = before;
    return helps;
  };
  if (has_precision(device, "fp16")) {
    try_setting(job.spec.precision, "fp16", "precision");
  } else if (has_precision(device, "bf16")) {
    try_setting(job.spec.precision, "bf16", "precision");
  }
  const auto try_quantizing = [&](std::string_view key) {
    return try_setting(job.spec.quantize, "int8", key) || try_setting(job.spec.quantize, "nf4", key);
  };
  if (!job.first().adapter.layout.is_full()) {
    try_quantizing("quantize");
  } else if (job.spec.weights != "random") {
    const Adapter full = std::exchange(job.members.front().adapter, as_lora(job));
    if (would_fit(job, device, ranks, host, 1)) {
      ways.emplace_back("set adapter.type to lora");
    } else {
      try_quantizing("adapter.type to lora and quantize");
    }
    job.members.front().adapter = full;
  }
  job.spec.resources.sharding = "zero3";
  for (int count = std::max(ranks, 2); count <= ranks_suggested_max; ++count) {
    if (!would_fit(job, device, count, host, 0.9)) continue;
    ways.push_back(
        fmt::format("split the model, with resources.sharding at zero3 and resources.devices at {} or more", count));
    break;
  }
  if (job.members.size() > 1) ways.emplace_back("share the adapters between several jobs");
  if (ways.empty()) return "lower data.max_length, or use a smaller model or a larger device";
  return fmt::to_string(fmt::join(ways, "; or "));
}

}  // namespace

HostMemory assumed_host_memory() {
  const std::optional<double> gib = positive_variable("HONE_HOST_MEMORY_GIB");
  return gib ? HostMemory(static_cast<uint64_t>(*gib * 0x1p30)) : std::nullopt;
}

// Page-locked memory cannot be swapped out, so a fifth is left for checkpoints, the libraries and other programs.
HostMemory measure_host_memory(int ranks_on_machine) {
  if (const HostMemory assumed = assumed_host_memory()) return assumed;
  const uint64_t free = free_memory();
  return free == 0 ? std::nullopt : HostMemory(free / 5 * 4 / ranks_on_machine);
}

uint64_t predicted_memory(const Job& job, const Sizing& sizing, const Device& device) {
  const uint64_t offloaded = has_own_memory(device) ? 0 : Learner::offloaded_bytes(job, sizing);
  return Learner::bytes_needed(job, sizing) + offloaded + traits_of(device).workspace_bytes +
         sum_scratch_bytes(sizing.ranks);
}

uint64_t needed_memory(const Job& job, const Sizing& sizing, const Device& device) {
  return predicted_memory(job, sizing, device) + traits_of(device).unseen_bytes;
}

Footprint footprint_of(const Job& job, const Sizing& sizing, const Device& device, HostMemory host) {
  Sizing unpadded = sizing;  // A repair halves the tokens until they are the longest row's.
  unpadded.methods.padding = false;
  // After that repair the two sizings are the same, so it is offered once.
  Sizing offloading = sizing;
  offloading.mlp_tile_tokens = recovery_tile_tokens;
  offloading.offload = true;
  const uint64_t needed = needed_memory(job, sizing, device);
  // Less than a mebibyte, which alignment alone can make, is not worth a restart.
  const bool saves = needed_memory(job, offloading, device) + mib < needed;
  return {.memory_bytes = needed,
          .pass_tokens = Learner::pass_tokens(job, unpadded),
          .efficient_tokens = traits_of(device).tokens_least,
          .longest_row = job.longest_row(),
          .recompute = sizing.recomputed_layers == job.model.layers(),
          .can_offload = saves && host_holds(job, offloading, device, host)};
}

Sizing frugal_sizing(const Job& job, const Device& device, int ranks, HostMemory host) {
  Sizing sizing = roomy_sizing(job, device, ranks, choose_precision(job, device));
  sizing.micro_batch_tokens = job.spec.train.micro_batch_tokens.value_or(traits_of(device).tokens_least);
  sizing = recomputing_all(job, sizing);
  if (job.spec.train.recompute == false) sizing.recomputed_layers = 0;
  if (may_tile(job)) sizing.mlp_tile_tokens = traits_of(device).tokens_least;
  if (may_offload(job, device)) {
    sizing.offload = true;
    sizing.offload = host_holds(job, sizing, device, host);
  }
  return settled(job, sizing);
}

Sizing choose_sizing(const Job& job, const Device& device, int ranks, HostMemory host,
                     const std::optional<Sizing>& earlier) {
  const bool same_precision = earlier && job.spec.precision == "auto" && has_precision(device, earlier->precision);
  Sizing roomy = roomy_sizing(job, device, ranks, same_precision ? earlier->precision : choose_precision(job, device));
  // Fusing changes the rounding, so a run that began without it goes on without it.
  if (earlier) roomy.methods.fused_dropout &= earlier->methods.fused_dropout;
  std::optional<Sizing> found = earlier ? resumed_sizing(job, roomy, *earlier, device, host) : std::nullopt;
  if (!found) found = cheapest_that_fits(job, roomy, device, host);
  Device same = device;  // A run that is short of memory keeps its precision too.
  same.precisions = {roomy.precision};
  return found ? settled(job, *found) : frugal_sizing(job, same, ranks, host);
}

Json sizing_request(const Sizing& own) {
  return Json::array(
      {own.micro_batch_tokens, own.recomputed_layers, own.attention_tokens, own.mlp_tile_tokens, own.offload});
}

// Each rank must know how the others pack their rows, and a checkpoint keeps one plan for them all.
Sizing tightest_sizing(const Job& job, Sizing own, std::span<const Json> requests) {
  for (const Json& other : requests) {
    own.micro_batch_tokens = std::min(own.micro_batch_tokens, other.at(0).get<int64_t>());
    own.recomputed_layers = std::max(own.recomputed_layers, other.at(1).get<int64_t>());
    own.attention_tokens = std::min(own.attention_tokens, other.at(2).get<int64_t>());
    const auto tile = other.at(3).get<int64_t>();
    if (tile > 0 && (own.mlp_tile_tokens == 0 || tile < own.mlp_tile_tokens)) own.mlp_tile_tokens = tile;
    own.offload = own.offload || other.at(4).get<bool>();
  }
  return settled(job, own);
}

std::optional<Error> memory_shortage(const Job& job, const Sizing& sizing, const Device& device, HostMemory host) {
  const auto host_shortage = [&](const Sizing& offloading) {
    return fmt::format("offloading needs {} of host memory for each device, of which the machine can spare {}",
                       format_bytes(Learner::offloaded_bytes(job, offloading)), format_bytes(host.value()));
  };
  if (!fits(job, sizing, device, 1)) {
    std::string cause =
        fmt::format("the job needs {} of memory, and {} has {} free", format_bytes(needed_memory(job, sizing, device)),
                    device.name, format_bytes(device.memory_bytes));
    const Sizing offloading = frugal_sizing(job, device, sizing.ranks, {});
    if (!host_holds(job, offloading, device, host)) cause += "; " + host_shortage(offloading);
    return Error(traits_of(device).out_of_memory, cause, what_would_fit(job, sizing, device, host));
  }
  if (host_holds(job, sizing, device, host)) return std::nullopt;
  return Error(FailureClass::host_oom, host_shortage(sizing), what_would_fit(job, sizing, device, host));
}

}  // namespace hone::trainer
