#pragma once

#include "common/files.hpp"
#include "common/json.hpp"

namespace hone::trainer {

// How a job read its base, where PEFT's and transformers' files have no place to say so.
struct BaseSettings {
  Json config_overrides = Json::object();
  Json template_args = Json::object();
  bool no_chat_template = false;  // The job set the base's aside.
};

// A folder without them has the defaults. Throws Error(bad_config) if they are damaged.
BaseSettings read_base_settings(const fs::path& folder);
// Writes nothing for the defaults.
void write_base_settings(const fs::path& folder, const BaseSettings& settings);

}  // namespace hone::trainer
