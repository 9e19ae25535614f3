#pragma once

// A spec's `adapters`: several that train over one base, each overriding the job's sections key by key.
//
// JobSpec::document holds the list only if it has entries, and of each entry only what it overrides. So a later change
// to one of the job's keys reaches every adapter that has no value of its own.

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "proto/spec/keys.hpp"

namespace hone {

inline constexpr const char* adapters_key = "adapters";
inline constexpr size_t adapters_max = 64;
inline constexpr const char* adapter_name_pattern = "^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$";

// Each entry as a whole job of its own, whose `name` is the adapter's. Empty for a job without `adapters`.
std::vector<JobSpec> adapter_specs(const JobSpec& spec);

// These three read a checked document.
std::vector<std::string> adapter_names(const Json& document);
// By position in the list, the learning rates that entries give for themselves.
std::map<size_t, double> own_learning_rates(const Json& document);
// What the job's result is called: adapter, model or adapters.
std::string result_name(const Json& document);

bool is_result_name(std::string_view name);

// Whether an entry may override this key.
bool is_entry_key(const Key& key);

// Messages write "adapters[1].train.steps", and --set also takes "adapters.1.train.steps". This gives the second.
std::string dotted_path(std::string_view path);

}  // namespace hone
