#pragma once

// What some families' config.json files say in words of their own.

#include <string>

#include "common/json.hpp"

namespace hone::trainer {

// The model_type under which hone's table knows this config.
std::string family_name(const Json& config);

// See Family::translate. They throw Error(bad_config), naming the key.
void translate_gemma3(Json& config);
void translate_neox(Json& config);
void translate_phi(Json& config);
void translate_mpt(Json& config);
void translate_chatglm(Json& config);
void translate_bert(Json& config);
void translate_mosaic_bert(Json& config);

}  // namespace hone::trainer
