// Metrics for charts. Each level of spans summarises sixteen rows of the one below, with the metrics as level 0.

#include <cmath>

#include "server/store/store.hpp"

namespace hone::server {
namespace {

constexpr int span_bits = 4;
constexpr int span_levels = 5;

// The highest level whose spans are no wider than this.
int level_within(int64_t steps) {
  int level = 0;
  while (level < span_levels && steps >> (span_bits * (level + 1)) > 0) ++level;
  return level;
}

bool is_of_steps(std::string_view field) { return std::ranges::count(step_fields, field) > 0; }

struct CurvePoint {
  int64_t step = 0;
  double mean = 0;
  double min = 0;
  double max = 0;
};

}  // namespace

HONE_DEFINE_JSON(Curve, step, mean, min, max);

CurveRange CurveRange::of(int64_t first_step, int64_t last_step, int64_t points) {
  int64_t width = std::max<int64_t>((last_step - first_step) / points, 1);
  for (;; ++width) {
    const int64_t unit = int64_t{1} << (span_bits * level_within(width));
    width = (width + unit - 1) / unit * unit;
    if (last_step / width - first_step / width < points) break;
  }
  return {first_step / width * width, (last_step / width + 1) * width - 1, width};
}

Curve joint_curve(std::span<const Curve> curves, std::string_view field, const CurveRange& range) {
  if (curves.size() == 1) return curves.front();
  std::map<int64_t, std::map<size_t, CurvePoint>> points;  // By place in the range, then by adapter.
  for (size_t adapter = 0; adapter < curves.size(); ++adapter) {
    const Curve& curve = curves[adapter];
    for (size_t at = 0; at < curve.step.size(); ++at)
      points[curve.step[at] / range.steps_per_point][adapter] = {curve.step[at], curve.mean[at], curve.min[at],
                                                                 curve.max[at]};
  }
  Curve joint;
  std::map<size_t, CurvePoint> counted;
  for (const auto& [place, parts] : points) {
    // As in eval_loss_at, an adapter's evaluation stands until its next.
    if (is_of_steps(field)) counted.clear();
    for (const auto& [adapter, part] : parts) counted[adapter] = part;
    const double divisor = field == "tokens_per_second" ? 1 : static_cast<double>(counted.size());
    CurvePoint sum;
    for (const auto& [adapter, part] : counted)
      sum = {std::max(sum.step, part.step), sum.mean + part.mean, sum.min + part.min, sum.max + part.max};
    joint.step.push_back(sum.step);
    joint.mean.push_back(sum.mean / divisor);
    joint.min.push_back(sum.min / divisor);
    joint.max.push_back(sum.max / divisor);
  }
  return joint;
}

void Store::outdate_spans(const std::string& job, const std::string& adapter, int64_t first_step) {
  int64_t& from = outdated_spans_[job].try_emplace(adapter, first_step).first->second;
  from = std::min(from, first_step);
  if (database_.depth() == 0) refresh_spans();
}

void Store::add_to_spans(const std::string& job, const std::string& adapter, const Json& fields) {
  // Adding one row is far cheaper than summing its spans again, but the rest of a batch is cheaper summed.
  const bool is_first = !outdated_spans_.contains(job) && database_.depth() > 0;
  if (!is_first) return outdate_spans(job, adapter, fields.at("step"));
  static const std::string add = [] {
    std::vector<std::string> rows;
    for (int level = 1; level <= span_levels; ++level)
      rows.push_back(fmt::format("(?1, ?2, {}, ?3, ?4 >> {}, ?4, 1, ?5, ?5, ?5)", level, span_bits * level));
    return fmt::format(R"(
        INSERT INTO spans VALUES {} ON CONFLICT DO UPDATE
        SET last_step = max(last_step, ?4), count = count + 1, sum = sum + ?5, min = min(min, ?5), max = max(max, ?5))",
                       fmt::join(rows, ", "));
  }();
  for (const auto& [field, value] : fields.items()) {
    const bool is_charted = is_of_steps(field) || field == "eval_loss" || std::ranges::count(score_fields, field) > 0;
    if (is_charted && value.is_number() && std::isfinite(value.get<double>()))
      database_.run(add, job, adapter, field, fields.at("step"), value);
  }
  outdated_spans_[job];  // For its scores.
}

void Store::refresh_spans() {
  static const std::string fields =
      fmt::format("IN ('{}', 'eval_loss', '{}')", fmt::join(step_fields, "', '"), fmt::join(score_fields, "', '"));
  static const std::string drop =
      "DELETE FROM spans WHERE job = ?1 AND adapter = ?4 AND level = ?2 AND slot >= ?3 AND field " + fields;
  static const std::string from_metrics = fmt::format(R"(
      INSERT INTO spans SELECT job, ?4, ?2, key, step >> {0}, max(step), count(*), total(value), min(value), max(value)
      FROM metrics, json_each(fields)
      WHERE job = ?1 AND adapter = ?4 AND kind IN ('eval', 'step') AND step >= ?3 << {0}
      AND key {1} AND value IS NOT NULL
      GROUP BY key, step >> {0})",
                                                      span_bits, fields);
  static const std::string from_spans = fmt::format(R"(
      INSERT INTO spans
      SELECT job, ?4, ?2, field, slot >> {0}, max(last_step), sum(count), total(sum), min(min), max(max)
      FROM spans WHERE job = ?1 AND adapter = ?4 AND level = ?2 - 1 AND field {1} AND slot >= ?3 << {0}
      GROUP BY field, slot >> {0})",
                                                    span_bits, fields);
  for (const auto& [job, adapters] : std::exchange(outdated_spans_, {})) {
    refresh_scores(job);
    for (const auto& [adapter, first_step] : adapters) {
      for (int level = 1; level <= span_levels; ++level) {
        const int64_t slot = first_step >> (span_bits * level);
        database_.run(drop, job, level, slot, adapter);
        database_.run(level == 1 ? from_metrics : from_spans, job, level, slot, adapter);
      }
    }
  }
}

Curve Store::curve(const std::string& job, std::string_view field, const CurveRange& range) {
  std::vector<Curve> curves;
  for (const std::string& adapter : adapters_with_metrics(job)) curves.push_back(curve(job, adapter, field, range));
  return joint_curve(curves, field, range);
}

Curve Store::curve(const std::string& job, const std::string& adapter, std::string_view field,
                   const CurveRange& range) {
  const int level = level_within(range.steps_per_point);
  const int shift = span_bits * level;
  const std::vector<Json> rows = level == 0
                                     ? database_.run(R"(
      SELECT max(step) AS step, avg(value) AS mean, min(value) AS min, max(value) AS max
      FROM (SELECT step, fields ->> ?3 AS value FROM metrics
            WHERE job = ?1 AND adapter = ?7 AND kind = ?2 AND step BETWEEN ?4 AND ?5)
      WHERE value IS NOT NULL GROUP BY step / ?6 ORDER BY 1)",
                                                     job, is_of_steps(field) ? "step" : "eval", field, range.first_step,
                                                     range.last_step, range.steps_per_point, adapter)
                                     : database_.run(R"(
      SELECT max(last_step) AS step, total(sum) / sum(count) AS mean, min(min) AS min, max(max) AS max FROM spans
      WHERE job = ?1 AND adapter = ?7 AND level = ?2 AND field = ?3 AND slot BETWEEN ?4 AND ?5
      GROUP BY slot / ?6 ORDER BY 1)",
                                                     job, level, field, range.first_step >> shift,
                                                     range.last_step >> shift, range.steps_per_point >> shift, adapter);
  Curve curve;
  for (const Json& row : rows) {
    curve.step.push_back(row["step"]);
    curve.mean.push_back(row["mean"]);
    curve.min.push_back(row["min"]);
    curve.max.push_back(row["max"]);
  }
  return curve;
}

}  // namespace hone::server
