#include <spdlog/spdlog.h>

#include <future>

#include "cli/commands.hpp"
#include "cli/connection.hpp"
#include "cli/console.hpp"
#include "cli/signals.hpp"
#include "common/environment.hpp"
#include "common/files.hpp"
#include "server/server.hpp"
#include "web/pages.hpp"
#include "worker/agent/hub/cache.hpp"
#include "worker/agent/inventory.hpp"
#include "worker/agent/service/worker.hpp"

namespace hone::cli {
namespace {

std::vector<Device> offered_devices(const Options& options, const std::stop_token& stop) {
  std::vector<Device> devices = agent::find_devices(options.accelerator, stop);
  if (options.devices > 0) devices = agent::take_devices(std::move(devices), options.devices);
  devices = agent::test_devices(std::move(devices), stop);
  for (const Device& device : devices) {
    spdlog::info("offering {}", describe_device(device));
    if (const auto defect = device.defect()) spdlog::warn("it failed its self-test, and gets no work: {}", *defect);
  }
  return devices;
}

// People allow their whole home folder, which holds hone's own; a dry run's samples would show any file's text.
AllowedPaths allowed_paths(const Options& options) {
  std::vector<fs::path> secrets{agent::hub_token_file()};
  for (const char* name : {server::token_file_name, "hone.db", "hone.db-wal", "hone.db-shm", "blobs", "incoming",
                           "worker", "preflight", "tokens"}) {
    for (const fs::path& folder : {data_dir(options), data_dir({})}) secrets.push_back(folder / name);
  }
  return AllowedPaths(std::vector<fs::path>(options.allowed_paths.begin(), options.allowed_paths.end()), secrets);
}

// With no devices, this is the server's own agent.
agent::WorkerOptions agent_options(const Options& options, http::ApiClient server, std::vector<Device> devices) {
  const bool builtin = devices.empty();
  return {.server = std::move(server),
          .name = builtin                ? "hone-preflight"
                  : options.name.empty() ? host_name()
                                         : options.name,
          .devices = std::move(devices),
          .allowed = allowed_paths(options),
          .folder = data_dir(options) / (builtin ? "preflight" : "worker"),
          .token_cache = data_dir(options) / "tokens"};
}

// Agents end first, so that the server is still there for their last checkpoints. One that fails ends the others.
void run_agents(const std::vector<agent::Worker*>& agents, const std::stop_token& signal) {
  std::stop_source stop;
  const std::stop_callback on_signal(signal, [&] { stop.request_stop(); });
  std::vector<std::future<void>> runs;
  runs.reserve(agents.size());
  for (agent::Worker* worker : agents) {
    runs.push_back(std::async(std::launch::async, [worker, &stop] {
      try {
        worker->run(stop.get_token());
      } catch (...) {
        stop.request_stop();
        throw;
      }
    }));
  }
  for (std::future<void>& run : runs) run.get();
}

// Others may read a log, so it gets a link only when there is no other way in yet.
void point_to_dashboard(const http::ApiClient& server, bool is_first_start) {
  try {
    if (terminal_width() > 0 || (is_first_start && !variable("HONE_TOKEN")))
      return spdlog::info("open the dashboard: {}", sign_in_link(server));
  } catch (const Error& error) {
    spdlog::warn("cannot make a sign-in link: {}", error.cause());
  }
  spdlog::info("`hone dashboard` prints a link that signs a browser in");
}

int serve(const Options& options, bool with_worker) {
  const StopSignals signals;
  allowed_paths(options);  // A mistake here or in the devices is reported before anything starts.
  std::vector<Device> devices = with_worker ? offered_devices(options, signals.token()) : std::vector<Device>();
  const bool is_first_start = !fs::exists(data_dir(options) / server::token_file_name);
  const server::Server server({.data_dir = data_dir(options),
                               .listen = options.listen,
                               .admin_token = variable("HONE_TOKEN"),
                               .worker_silence_seconds = options.worker_timeout,
                               .stall_seconds = options.stall_timeout,
                               .public_url = options.advertise_url,
                               .pages = web::pages()});
  const http::ApiClient client(server.url(), server.admin_token(), http::Route::direct);
  agent::Worker preflight(agent_options(options, client, {}));
  std::vector agents{&preflight};
  std::optional<agent::Worker> worker;
  if (with_worker) agents.push_back(&worker.emplace(agent_options(options, client, std::move(devices))));

  spdlog::info("serving from {}; `hone token` prints the API's token", data_dir(options).string());
  point_to_dashboard(client, is_first_start);
  print_line(server.url());
  run_agents(agents, signals.token());
  return exit_done;
}

}  // namespace

int up_command(const Options& options) { return serve(options, true); }

int server_command(const Options& options) { return serve(options, false); }

int worker_command(const Options& options) {
  const StopSignals signals;
  const http::ApiClient server = connect(options);
  agent::Worker(agent_options(options, server, offered_devices(options, signals.token()))).run(signals.token());
  return exit_done;
}

}  // namespace hone::cli
