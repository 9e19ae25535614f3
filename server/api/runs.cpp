// /v1/runs: jobs that a client runs itself. Their command is only ever shown; the server starts nothing.

#include <fmt/format.h>

#include <algorithm>

#include "server/api/call.hpp"

namespace hone::server {
namespace {

Json texts_of(const Json& body, const char* key) {
  Json texts = body.value(key, Json::array());
  if (texts.is_array() && std::ranges::all_of(texts, &Json::is_string)) return texts;
  throw bad_parameter(key, dump_json(texts), "a list of texts");
}

Reply open_run(Controller& controller, JobRow job, const Json& body) {
  const Json spec = {
      {"name", body_text(body, "name")}, {"tags", texts_of(body, "tags")}, {"command", texts_of(body, "command")}};
  if (spec["command"].empty()) throw bad_parameter("command", "[]", "the words of the command");
  job.client = {.host = body_text(body, "host").value_or(""), .version = body_text(body, "version").value_or("")};
  if (!wire::is_worker_name(job.client->host))
    throw bad_parameter("host", job.client->host, "up to 100 letters, digits, dots, dashes and underscores");

  Json rendered;
  controller.write([&](Store& store, Instant now) {
    const std::optional<JobRow> earlier = find_repeated(store, job, spec);
    rendered = render_job(store, earlier ? *earlier : Lifecycle(store, now).open_client_job(job, spec));
  });
  return json_response(rendered, 201);
}

Reply record_run(Controller& controller, const std::string& id, const Json& body) {
  wire::Reports message;
  try {
    body.get_to(message);
  } catch (const Json::exception& error) {
    throw Problem(400, "bad_request", fmt::format("the reports are malformed ({})", error.what()),
                  "run the same release of hone on both ends");
  }
  Json answer;
  controller.write([&](Store& store, Instant now) {
    JobRow job = require_job(store, id);
    if (!job.client)
      throw Problem(409, "job_not_ours", id + " is run by the server", "report only on a job from POST /v1/runs");
    Lifecycle(store, now).hear_client(job, message.reports);
    answer = {{"through", job.client->last_report}, {"status", job.status}};
  });
  return json_response(answer);
}

}  // namespace

Reply create_run(const Call& call) {
  const JobRow job{.owner = call.caller.name, .idempotency_key = idempotency_key(call)};
  return with_json_body(call, {"command", "host", "name", "tags", "version"},
                        [job](Controller& controller, const Json& body) { return open_run(controller, job, body); });
}

Reply post_run_reports(const Call& call) {
  return with_json_body(
      call, {"reports"},
      [id = call.id()](Controller& controller, const Json& body) { return record_run(controller, id, body); },
      wire::message_bytes_max);
}

}  // namespace hone::server
