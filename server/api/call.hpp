#pragma once

// What the handlers share.

#include <string>

#include "server/http/message.hpp"
#include "server/scheduler/controller.hpp"

namespace hone::server {

// One request, matched to its route and authorised. It lives only until the handler returns.
struct Call {
  const Request& request;
  Controller& controller;
  Caller caller;
  Fields parameters;  // From the route's pattern.

  const std::string& id() const { return parameters.at("id"); }

  // Values from the query; the ones that convert throw Problem.
  std::optional<std::string> text(std::string_view name) const { return find_field(request.query, name); }
  int64_t number(std::string_view name, int64_t fallback, int64_t least, int64_t most) const;
  bool flag(std::string_view name) const;
};

Problem bad_parameter(std::string_view name, std::string_view value, std::string_view expected);
Problem not_found(std::string_view noun, std::string_view id, std::string fix);

JobRow require_job(Store& store, const std::string& id);

// Reads a page, and answers with it in the list shape.
enum class Order { oldest_first, newest_first };
Response list_response(const Call& call, Order usual_order, const std::function<Listing(Store&, const Page&)>& list);

// Bytes for a browser to save as `filename`, never to show.
Response download_response(std::string_view filename);
File require_blob(const Blobs& blobs, const std::string& sha256);

Json unix_seconds(std::optional<Instant> time);

// The handlers; routes.cpp gives each its path and role.

Reply get_health(const Call& call);
Reply get_openapi(const Call& call);

Reply upload_file(const Call& call);
Reply list_files(const Call& call);
Reply get_file(const Call& call);
Reply get_file_content(const Call& call);
Reply delete_file(const Call& call);

Reply create_job(const Call& call);
Reply list_jobs(const Call& call);
Reply get_job(const Call& call);
Reply cancel_job(const Call& call);
Reply list_history(const Call& call, History which);

Reply list_artifacts(const Call& call);
Reply get_artifact(const Call& call);

Reply list_workers(const Call& call);
Reply connect_worker(const Call& call);
Reply get_blob(const Call& call);
Reply put_blob(const Call& call);

// A job in the API's shape.
Json render_job(Store& store, const JobRow& job);

}  // namespace hone::server
