#pragma once

#include "cli/import/draft.hpp"

namespace hone::importing {

// A config of Hugging Face's PEFT, as GLM-4 and LLM Foundry embed it. Without one, every weight trains.
void read_peft(const Node& peft, Draft& draft);

// Makes it a DoRA adapter. Its dropout must be set already.
void set_dora(const Node& origin, Settings& settings);

}  // namespace hone::importing
