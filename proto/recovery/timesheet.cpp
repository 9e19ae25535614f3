#include "proto/recovery/timesheet.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <vector>

#include "common/words.hpp"

namespace hone {
namespace {

constexpr auto time_columns =
    std::to_array<std::pair<const char*, double TimeSpent::*>>({{"queued", &TimeSpent::queued},
                                                                {"loading", &TimeSpent::loading},
                                                                {"training", &TimeSpent::training},
                                                                {"evaluating", &TimeSpent::evaluating},
                                                                {"saving", &TimeSpent::saving},
                                                                {"redone", &TimeSpent::redone},
                                                                {"detection", &TimeSpent::detection},
                                                                {"paused", &TimeSpent::paused}});

double advance(double& clock, double seconds) {
  return std::max(seconds - std::exchange(clock, std::max(clock, seconds)), 0.0);
}

}  // namespace

void to_json(Json& json, const TimeSpent& value) {
  for (const auto& [name, field] : time_columns) json[name] = value.*field;
}

void from_json(const Json& json, TimeSpent& value) {
  for (const auto& [name, field] : time_columns) read_json_field(json, name, value.*field);
}

HONE_DEFINE_JSON(Timesheet, spent, clock, phase, step, known_step);

double TimeSpent::total() const {
  double sum = 0;
  for (const auto& [name, field] : time_columns) sum += this->*field;
  return sum;
}

TimeSpent& TimeSpent::operator+=(const TimeSpent& other) {
  for (const auto& [name, field] : time_columns) this->*field += other.*field;
  return *this;
}

std::string TimeSpent::describe() const {
  std::vector<std::string> parts;
  for (const auto& [name, field] : time_columns) {
    if (this->*field >= 0.5) parts.push_back(fmt::format("{} {}", format_duration(this->*field), name));
  }
  return parts.empty() ? "under a second" : fmt::to_string(fmt::join(parts, ", "));
}

void Timesheet::book(double seconds) {
  double& column = phase == "training"     ? (step < known_step ? spent.redone : spent.training)
                   : phase == "evaluating" ? (step > 0 && step < known_step ? spent.redone : spent.evaluating)
                   : phase == "saving"     ? spent.saving
                                           : spent.loading;
  column += advance(clock, seconds);
}

void Timesheet::enter(std::string next_phase, double seconds) {
  book(seconds);
  phase = std::move(next_phase);
}

void Timesheet::finish_step(int64_t number, double seconds) {
  book(seconds);
  step = number;
}

void Timesheet::book_as_detection(double seconds) { spent.detection += advance(clock, seconds); }

}  // namespace hone
