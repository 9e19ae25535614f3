#pragma once

// How far a run has come and how its loss is doing, from its progress lines.

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "proto/diagnosis/diagnosis.hpp"

namespace hone::diagnosis {

// Counts that only grow. Two readings tell whether the run went on between them.
struct Pace {
  int64_t reports = 0;   // Of a step other than the one before.
  int64_t advances = 0;  // Reports of a step never reached before; a repeated log or a redrawn bar has none.
  int64_t finishes = 0;
};

// An unbroken run of bad losses.
struct BadLosses {
  std::string_view rule;
  int64_t count = 0;
  std::vector<Evidence> evidence;  // The last good report, if any, then the first bad one.
};

class Progress {
 public:
  // Only lines that hold one of these literals need be offered to the method of the same name.
  static constexpr std::string_view loss_words = "loss";
  static constexpr std::string_view bar_words = R"(%\|)";
  static constexpr std::string_view finish_pattern =
      R"(train_runtime|training (?:is |has )?(?:complete|finished|done|succeeded)|(?:finished|completed) training)"
      R"(|exits successfully|(?:job|run|tuning) (?:finished|completed) successfully|Trainer\.fit` stopped: `max_)"
      R"(|Finished with the weights of step|worker group successfully finished)";

  // Each returns whether the line was such a report.
  bool read_loss(int64_t number, std::string_view text);
  bool read_bar(std::string_view text);
  bool read_finish(std::string_view text);

  const Pace& pace() const { return pace_; }
  bool finished() const { return finished_; }
  std::optional<int64_t> furthest_step() const;

  // The bad losses that the log ends in, if they are enough to rule out a passing overflow or spike.
  std::optional<BadLosses> divergence() const;

 private:
  struct Position {
    double last = -1;
    double furthest = -1;
  };

  void move(Position& position, double to);
  void note_position(std::string_view text);
  std::string_view judge(double loss, std::string_view text) const;

  Pace pace_;
  bool finished_ = false;
  Position bar_;
  Position step_;
  Position epoch_;
  std::optional<double> first_loss_;
  double usual_loss_ = 0;  // A moving average of the good ones.
  Evidence last_good_;
  BadLosses bad_;
};

}  // namespace hone::diagnosis
