#include "worker/agent/samples_file.hpp"

#include <sstream>

namespace hone::agent {
namespace {

std::optional<GeneratedSample> read_sample_line(const std::string& line) {
  const Json json = Json::parse(line, nullptr, false);
  if (!json.contains("output") || !json.contains("reference") || !json.contains("step")) return std::nullopt;
  try {
    return json.get<GeneratedSample>();
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

}  // namespace

SamplesFile::SamplesFile(fs::path path, std::optional<int64_t> resumed_step) : path_(std::move(path)) {
  if (!fs::exists(path_)) return;
  std::istringstream lines(read_file(path_));
  bool superseded = false;
  for (std::string line; std::getline(lines, line);) {
    std::optional<GeneratedSample> sample = read_sample_line(line);
    if (!sample) continue;
    if (sample->step > resumed_step.value_or(-1)) {
      superseded = true;
    } else {
      samples_.push_back(std::move(*sample));
    }
  }
  // A file of this name that holds no samples is somebody else's, and a job that makes none leaves it alone.
  if (superseded) write();
}

void SamplesFile::add(std::span<const GeneratedSample> samples) {
  if (samples.empty()) return;
  for (const GeneratedSample& sample : samples) {
    std::erase_if(samples_, [&](const GeneratedSample& old) {
      return old.step == sample.step && old.adapter == sample.adapter && old.row == sample.row;
    });
    samples_.push_back(sample);
  }
  write();
}

void SamplesFile::write() const {
  std::string text;
  for (const GeneratedSample& sample : samples_) text += dump_json(sample) + '\n';
  if (text.empty()) {
    fs::remove(path_);
  } else {
    write_file_atomically(path_, text);
  }
}

}  // namespace hone::agent
