// Reading what a job has left behind.

#include "server/api/call.hpp"

namespace hone::server {

Reply list_history(const Call& call, History which) {
  return list_response(call, Order::oldest_first, [&](Store& store, const Page& page) {
    return store.history(which, require_job(store, call.id()).id, page);
  });
}

Reply list_logs(const Call& call) {
  const LogFilter filter{call.optional_number("rank"), call.optional_number("attempt"), call.text("q")};
  return list_response(call, Order::oldest_first, [&](Store& store, const Page& page) {
    return store.logs(require_job(store, call.id()).id, filter, page);
  });
}

Reply get_curves(const Call& call) {
  const int64_t points = call.number("points", 500, 2, limits::curve_points);
  const int64_t first = call.optional_number("from").value_or(0);
  const std::optional<int64_t> last = call.optional_number("to");
  if (last && *last < first) throw bad_parameter("to", *call.text("to"), "a step that is not before `from`");
  Json curves;
  call.controller.read([&](Store& store) {
    const JobRow job = require_job(store, call.id());
    const int64_t reached = store.progress(job).step;
    const auto range = CurveRange::of(first, std::max(std::min(last.value_or(reached), reached), first), points);
    curves = {{"object", "curves"}, {"steps_per_point", range.steps_per_point}};
    for (const std::string_view field : curve_fields) curves[std::string(field)] = store.curve(job.id, field, range);
  });
  return json_response(curves);
}

}  // namespace hone::server
