#include "worker/trainer/engine/methods.hpp"

#include <fmt/format.h>

#include <sstream>

#include "common/environment.hpp"
#include "common/words.hpp"
#include "worker/trainer/parallel/team.hpp"

namespace hone::trainer {
namespace {

// Beyond this, the spare columns cost more arithmetic and memory than they save.
constexpr int64_t widened_ranks_max = 192;

const std::map<std::string, bool Methods::*> switches{{"fp8_products", &Methods::fp8_products},
                                                      {"graphs", &Methods::graphs},
                                                      {"padding", &Methods::padding},
                                                      {"tuning", &Methods::tuning},
                                                      {"widening", &Methods::widening}};

void apply_switches(Methods& methods) {
  std::istringstream words(variable("HONE_METHODS").value_or(""));
  for (std::string word; std::getline(words, word, ',');) {
    const bool has_sign = word.starts_with('+') || word.starts_with('-');
    const auto found = has_sign ? switches.find(word.substr(1)) : switches.end();
    if (found == switches.end()) {
      throw Error(FailureClass::environment, fmt::format("HONE_METHODS holds {}", excerpt(word)),
                  "put + or - before any of fp8_products, graphs, padding, tuning and widening, with commas between");
    }
    methods.*found->second = word.front() == '+';
  }
}

bool has_even_rows(const Job& job) {
  const DataCounts& counts = job.first().data.train->counts();
  return job.members.size() == 1 && counts.tokens == counts.rows * counts.longest_row;
}

// Timing the algorithms takes seconds, which a short run would not win back.
bool is_long(const Job& job) {
  constexpr double flops_least = 3e14;
  double tokens = 0;
  for (const Member& member : job.members) {
    const DataCounts& counts = member.data.train->counts();
    const double rows =
        static_cast<double>(member.order.total_steps()) * static_cast<double>(member.spec.train.batch_size);
    tokens += rows * static_cast<double>(counts.tokens) / static_cast<double>(counts.rows);
  }
  return 4 * static_cast<double>(job.model.projection_weights()) * tokens >= flops_least;
}

bool widths_are_multiples(const ModelConfig& model, int64_t unit) {
  return std::ranges::all_of(projections, [&](Projection projection) {
    return model.inputs(projection) % unit == 0 && model.outputs(projection) % unit == 0;
  });
}

}  // namespace

std::string Methods::describe() const {
  std::vector<std::string_view> names;
  if (widening) names.emplace_back("widening");
  if (fp8_products) names.emplace_back("fp8_products");
  if (padding) names.emplace_back("padding");
  return names.empty() ? "none" : fmt::to_string(fmt::join(names, ", "));
}

Methods choose_methods(const Job& job, const Device& device, const std::string& precision, int ranks) {
  const AdapterLayout& layout = job.first().adapter.layout;
  const AttentionShape& attention = job.model.attention.front();
  Methods methods;
  if (device.accelerator == "cuda") {
    // The fast kernels want their inner dimension in whole 16 bytes.
    methods = {
        .widening = layout.spec().rank % 8 == 0 && layout.widest_stack() <= widened_ranks_max && precision != "fp32",
        .fp8_products = quantisation_support(device, "fp8").works() && widths_are_multiples(job.model, 16),
        .padding = !has_even_rows(job),
        .graphs = true,
        .tuning = is_long(job),
        .cudnn = attention_support(device, job.model.head_size(), precision).works() && !attention.bidirectional &&
                 attention.alibi_max == 0 && variable("HONE_CUDA_ATTENTION") != "plain"};
  }
  apply_switches(methods);
  // Weights that are rebuilt for each use have no spare columns, and collectives cannot be replayed.
  const Team team{.ranks = ranks, .sharding = job.spec.resources.sharding};
  methods.widening &= job.spec.quantize == "none" && !team.splits_weights();
  methods.widening &= job.members.size() == 1 && layout.spec().type == "lora";
  methods.fp8_products &= job.spec.quantize == "fp8" && (precision == "bf16" || device.accelerator == "cpu");
  // Where one member's rows end differs from pass to pass.
  methods.graphs &= !team.splits_state() && job.members.size() == 1;
  methods.tuning &= !team.splits_state();
  return methods;
}

}  // namespace hone::trainer
