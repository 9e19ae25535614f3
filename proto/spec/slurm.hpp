#pragma once

// The keys of resources.slurm.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/json.hpp"

namespace hone {

struct SpecProblem;

// No text in it has a line end or any other control character.
struct SlurmSpec {
  std::optional<std::string> partition;
  std::optional<std::string> account;
  std::optional<std::string> qos;
  std::optional<std::string> time;
  int nodes = 1;
  std::optional<std::string> constraint;
  std::vector<std::string> extra_args;  // Each --name or --name=value.
};
HONE_DECLARE_JSON(SlurmSpec);

// Adds a problem for each key that it cannot take.
SlurmSpec read_slurm_spec(const Json& mapping, std::vector<SpecProblem>& problems);

// Of a time limit in any of sbatch's forms.
std::optional<int64_t> time_limit_seconds(std::string_view text);

// "mem" of "--mem=64G", of "--mem" and of "mem".
std::string_view option_name(std::string_view argument);

// Adds a problem for each of extra_args whose name is not among those that an admin has listed.
void require_listed_options(const SlurmSpec& slurm, std::span<const std::string> listed,
                            std::vector<SpecProblem>& problems);

}  // namespace hone
