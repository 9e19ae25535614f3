#include "tests/worker/trainer/backend/cuda/emulation/streams.hpp"

#include <utility>
#include <vector>

namespace hone::emulator {
namespace {

std::vector<Stream*> all_streams;
int64_t work_of_all_streams = 0;

}  // namespace

bool StreamPlace::reached() const { return !stream || stream->done_ >= count; }

void StreamPlace::reach() const {
  while (!reached()) stream->run_next();
}

Stream::Stream() { all_streams.push_back(this); }
Stream::~Stream() { std::erase(all_streams, this); }

void Stream::for_each(const std::function<void(Stream&)>& visit) {
  // A visit may let go of the last reference to a stream that was destroyed.
  std::vector<std::shared_ptr<Stream>> held;
  held.reserve(all_streams.size());
  for (Stream* stream : all_streams) held.push_back(stream->shared_from_this());
  for (const std::shared_ptr<Stream>& stream : held) visit(*stream);
}

int64_t Stream::work_done() { return work_of_all_streams; }

// Passes the waits that are over, and begins the work behind them.
void Stream::begin_next() {
  for (Work& work : pending_) {
    if (!work.after.reached()) return;
    if (work.begin) std::exchange(work.begin, nullptr)();
    if (work.run) return;
  }
}

void Stream::run_next() {
  pending_.front().after.reach();
  for (Stream* stream : all_streams) stream->begin_next();
  const Work work = std::move(pending_.front());
  pending_.pop_front();
  if (work.run) work.run();
  ++done_;
  ++work_of_all_streams;
}

}  // namespace hone::emulator
