#include "server/api/call.hpp"

#include <fmt/format.h>

#include <charconv>

#include "common/words.hpp"
#include "server/http/limits.hpp"

namespace hone::server {

Problem bad_parameter(std::string_view name, std::string_view value, std::string_view expected) {
  return {400, "bad_parameter", fmt::format("{} cannot be {}", name, excerpt(value)), fmt::format("give {}", expected),
          std::string(name)};
}

Problem not_found(std::string_view noun, std::string_view id, std::string fix) {
  return {404, "not_found", fmt::format("there is no {} {}", noun, excerpt(id)), std::move(fix)};
}

int64_t Call::number(std::string_view name, int64_t fallback, int64_t least, int64_t most) const {
  const std::optional<std::string> given = text(name);
  if (!given) return fallback;
  int64_t value = 0;
  const char* end = given->data() + given->size();
  const auto [stop, error] = std::from_chars(given->data(), end, value);
  if (error == std::errc() && stop == end && value >= least && value <= most) return value;
  throw bad_parameter(name, *given, fmt::format("a whole number from {} to {}", least, most));
}

bool Call::flag(std::string_view name) const {
  const std::string given = lower_case(text(name).value_or("false"));
  if (given == "true" || given == "1") return true;
  if (given == "false" || given == "0") return false;
  throw bad_parameter(name, given, "true or false");
}

JobRow require_job(Store& store, const std::string& id) {
  std::optional<JobRow> job = store.job(id);
  if (!job || job->dry_run) throw not_found("job", id, "see `hone jobs` or GET /v1/jobs for the ids");
  return std::move(*job);
}

Response list_response(const Call& call, Order usual_order, const std::function<Listing(Store&, const Page&)>& list) {
  const std::string order = call.text("order").value_or(usual_order == Order::newest_first ? "desc" : "asc");
  if (order != "asc" && order != "desc") throw bad_parameter("order", order, "asc or desc");
  Page page{.after = call.text("after"), .descending = order == "desc"};
  page.limit = call.number("limit", page.limit, 1, limits::page_items);
  if (page.after == "") page.after.reset();

  Listing listing;
  try {
    call.controller.read([&](Store& store) { listing = list(store, page); });
  } catch (const UnknownCursor&) {
    throw bad_parameter("after", *page.after, "the id of an item of this list");
  }
  const bool empty = listing.rows.empty();
  const Json first_id = empty ? Json() : listing.rows.front().at("id");
  const Json last_id = empty ? Json() : listing.rows.back().at("id");
  return json_response({{"object", "list"},
                        {"data", std::move(listing.rows)},
                        {"has_more", listing.has_more},
                        {"first_id", first_id},
                        {"last_id", last_id}});
}

Response download_response(std::string_view filename) {
  const std::string encoded = percent_encode(filename);
  return {
      .headers = {{"Content-Type", "application/octet-stream"},
                  {"Content-Disposition", fmt::format("attachment; filename=\"{0}\"; filename*=UTF-8''{0}", encoded)}}};
}

File require_blob(const Blobs& blobs, const std::string& sha256) {
  std::optional<File> file = blobs.open(sha256);
  if (!file) throw not_found("stored file with the hash", sha256, "it may have just been deleted; list them again");
  return std::move(*file);
}

Json unix_seconds(std::optional<Instant> time) {
  if (!time) return nullptr;
  return std::chrono::duration_cast<std::chrono::seconds>(time->time_since_epoch()).count();
}

}  // namespace hone::server
