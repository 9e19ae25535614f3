// The list of workers, and the routes that only workers use.

#include <fmt/format.h>

#include "common/words.hpp"
#include "server/api/call.hpp"
#include "server/http/limits.hpp"

namespace hone::server {
namespace {

Json render_worker(const WorkerRow& worker, std::span<const AssignmentRow> open) {
  Json devices = worker.devices;
  for (Json& device : devices) device["job"] = nullptr;
  for (const AssignmentRow& assignment : open) {
    const auto slot = static_cast<size_t>(assignment.device_slot);
    if (assignment.worker == worker.name && !assignment.is_preflight() && slot < devices.size()) {
      devices[slot]["job"] = assignment.job;
    }
  }
  return {{"id", worker.name},       {"object", "worker"},        {"name", worker.name},
          {"status", worker.status}, {"version", worker.version}, {"last_seen_at", unix_seconds(worker.last_seen_at)},
          {"devices", devices}};
}

void require_open(Store& store, const std::string& assignment) {
  if (store.open_assignment(assignment)) return;
  throw Problem(409, "stale_assignment", fmt::format("the assignment {} is no longer current", excerpt(assignment)),
                "");
}

}  // namespace

Reply list_workers(const Call& call) {
  return list_response(call, Order::oldest_first, [](Store& store, const Page& page) {
    Listing listing = store.workers(page);
    const std::vector<AssignmentRow> open = store.open_assignments();
    for (Json& row : listing.rows) row = render_worker(row.get<WorkerRow>(), open);
    return listing;
  });
}

Reply connect_worker(const Call& call) {
  const auto connect = [&controller = call.controller](Endpoint worker) {
    const LinkId link = controller.connect({std::move(worker.send), std::move(worker.close)});
    const auto receive = [&controller, link](const std::string& text) {
      if (std::optional<wire::Up> message = wire::decode_up(text)) controller.receive(link, std::move(*message));
    };
    return Endpoint{.send = receive, .close = [&controller, link] { controller.disconnect(link); }};
  };
  return Upgrade{.message_bytes_max = wire::message_bytes_max, .connect = connect};
}

Reply get_blob(const Call& call) {
  const std::string& hash = call.parameters.at("sha256");
  call.controller.read([&](Store& store) { require_open(store, call.id()); });
  Response response = download_response(hash);
  response.body.emplace_back(require_blob(call.controller.blobs(), hash));
  return response;
}

Reply put_blob(const Call& call) {
  call.controller.read([&](Store& store) { require_open(store, call.id()); });
  const auto blob = std::make_shared<IncomingBlob>(call.controller.blobs().new_incoming_path());
  const auto finish = [&controller = call.controller, blob, id = call.id(), hash = call.parameters.at("sha256")] {
    blob->finish();
    if (blob->sha256() != hash) throw bad_parameter("sha256", hash, "the hash of the body");
    controller.write([&](Store& store, Instant /*now*/) {
      require_open(store, id);
      store.stage_blob(id, *blob);
    });
    return json_response({{"sha256", hash}, {"bytes", blob->bytes()}});
  };
  return Intake{.bytes_max = limits::blob_bytes,
                .write = [blob](std::string_view bytes) { blob->write(bytes); },
                .finish = finish};
}

}  // namespace hone::server
