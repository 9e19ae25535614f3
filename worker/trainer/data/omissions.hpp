#pragma once

#include "worker/trainer/data/notices.hpp"
#include "worker/trainer/text/chat_template.hpp"

namespace hone::trainer {

// Templates pass over what they do not know without a word. This notes what of `chat` did not reach the transcript,
// or will not be learned. With `learns_all` it does not matter where the turns are.
void note_omissions(const Chat& chat, const Transcript& transcript, bool learns_all, Notices& notices);

}  // namespace hone::trainer
