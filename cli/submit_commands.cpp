// A job's way through a server: submit, wait, pause, resume, cancel, download, delete.

#include <spdlog/spdlog.h>

#include <set>
#include <thread>

#include "cli/commands.hpp"
#include "cli/connection.hpp"
#include "cli/console.hpp"
#include "cli/outcome.hpp"
#include "cli/preflight_report.hpp"
#include "cli/progress.hpp"
#include "cli/spec_file.hpp"
#include "cli/tables.hpp"
#include "common/files.hpp"
#include "common/folders.hpp"
#include "common/hash.hpp"
#include "proto/messages/worker.hpp"
#include "worker/agent/adapter_archive.hpp"
#include "worker/agent/output_folder.hpp"

namespace hone::cli {
namespace {

constexpr std::chrono::milliseconds progress_poll_time{200};
constexpr int submit_tries = 4;

// Replaces the paths of files and adapters on this machine with the ids of their uploads. Other paths are left for the
// workers.
class Uploads {
 public:
  explicit Uploads(const http::ApiClient& server) : server_(server) {}

  void replace_paths(Json& document) {
    visit_references(document, [&](std::string_view key, Reference reference, std::string& value) {
      std::error_code absent;
      if (reference == Reference::model || wire::is_file_id(value) || !fs::exists(value, absent)) return;
      const bool is_folder = reference == Reference::adapter && fs::is_directory(value, absent);
      if (is_folder && !agent::is_adapter_folder(value)) return;
      try {
        if (!ids_.contains(value)) ids_[value] = is_folder ? upload_adapter(value) : upload(value);
      } catch (const Error& error) {
        throw error.at(fmt::format("uploading {} for {}", value, key));
      }
      value = ids_.at(value);
    });
  }

  // For a dry run, which should leave nothing behind.
  void take_back() const {
    for (const auto& [path, id] : ids_) {
      try {
        http::ApiClient::call(server_.request("DELETE", "/v1/files/" + id));
      } catch (const Error& error) {
        spdlog::warn("the upload of {} stays on the server as {}: {}", path, id, error.cause());
      }
    }
  }

 private:
  std::string upload(const fs::path& file) const {
    ProgressBar bar;
    http::Request request = server_.request("POST", "/v1/files");
    request.form_file = file;
    request.patience = std::chrono::minutes(5);  // The server syncs a large file before it answers.
    request.on_upload = [&](uint64_t bytes, uint64_t total_bytes) {
      bar.transfer("uploading", file.filename().string(), bytes, total_bytes);
    };
    return http::ApiClient::call(request).at("id");
  }

  std::string upload_adapter(const fs::path& folder) const {
    const fs::path staging = fs::temp_directory_path() / ("hone-" + random_hex(8));
    const fs::path archive = staging / (fs::canonical(folder).filename().string() + ".tar");
    try {
      make_folders(staging);
      agent::pack_adapter(folder, archive);
      std::string id = upload(archive);
      discard(staging);
      return id;
    } catch (...) {
      discard(staging);
      throw;
    }
  }

  const http::ApiClient& server_;
  std::map<std::string, std::string> ids_;
};

Json post_spec(const http::ApiClient& server, const Json& document, bool only_check) {
  http::Request request = server.posting(only_check ? "/v1/jobs?dry_run=true" : "/v1/jobs", document);
  if (only_check) {
    request.patience = std::chrono::hours(1);
    return http::ApiClient::call(request);
  }
  request.headers.push_back("Idempotency-Key: " + random_hex(16));  // So that a retry cannot make a second job.
  return http::ApiClient::call(request, submit_tries);
}

void dry_run(const http::ApiClient& server, const std::vector<Json>& documents, const Uploads& uploads) {
  try {
    for (const Json& document : documents) print_preflight(post_spec(server, document, true).get<Preflight>(), false);
  } catch (const Error&) {
    uploads.take_back();
    throw;
  }
  uploads.take_back();
}

void show_job(const Json& job, ProgressBar& bar) {
  const std::string phase = nullable<std::string>(job, "phase").value_or("");
  const Json& download = job.at("download");
  if (download.is_object()) {
    bar.transfer("downloading", download.at("name").get<std::string>(), download.at("bytes"),
                 download.at("total_bytes"));
  } else if ((job.at("status") == "running" || job.at("status") == "succeeded") && !job.at("loss").is_null()) {
    bar.train({.step = job.at("step"),
               .total_steps = nullable<int64_t>(job, "total_steps").value_or(0),
               .loss = nullable<double>(job, "loss"),
               .tokens_per_second = nullable<double>(job, "tokens_per_second"),
               .seconds_left = nullable<double>(job, "seconds_left"),
               .phase = phase});
  } else if (!has_ended(job)) {
    const std::string reason = job.at("reason");
    bar.note(phase.empty() || phase == "downloading" ? reason : fmt::format("{} Now {}.", reason, phase));
  }
}

int exit_code_of(const Json& job) {
  if (job.at("status") == "succeeded") return exit_done;
  const std::optional<Failure> failure = nullable<Failure>(job, "error");
  return failure && exit_code(failure->failure_class) == exit_bad_input ? exit_bad_input : exit_failed;
}

// Of a job, or of one of its adapters.
void add_eval_change(std::vector<EvalChange>& changes, const Json& owner, const std::optional<std::string>& adapter) {
  const std::optional<double> before = nullable<double>(owner, "first_eval_loss");
  const std::optional<double> after = nullable<double>(owner, "eval_loss");
  const auto scores = [&](const char* key) { return owner.value(key, std::map<std::string, double>()); };
  if (before && after)
    changes.push_back({{0, *before, adapter, scores("first_scores")}, {0, *after, adapter, scores("scores")}});
}

std::vector<GeneratedSample> fetch_samples(const http::ApiClient& server, const Json& job) {
  std::vector<GeneratedSample> samples;
  if (job.at("spec").value(Json::json_pointer("/generation/samples"), 0) == 0) return samples;
  server.for_each(job_path(job.at("id"), "/samples"),
                  [&](const Json& sample) { samples.push_back(sample.get<GeneratedSample>()); });
  return samples;
}

void report_success(const http::ApiClient& server, const Json& job) {
  report_samples(fetch_samples(server, job));
  spdlog::info("{} succeeded", text_of(job, "id"));
  const Json adapters = job.value("adapters", Json::array());
  std::vector<EvalChange> changes;
  if (adapters.empty()) add_eval_change(changes, job, std::nullopt);
  for (const Json& adapter : adapters) add_eval_change(changes, adapter, text_of(adapter, "name"));
  report_evaluations(changes);
}

int follow_job(const http::ApiClient& server, const std::string& id) {
  ProgressBar bar;
  Json job = server.get(job_path(id));
  for (std::set<std::string> warned;; job = server.get(job_path(id), patient_tries)) {
    for (const std::string& warning : job.value("warnings", std::vector<std::string>())) {
      if (warned.insert(warning).second) spdlog::warn("{}", warning);
    }
    show_job(job, bar);
    if (has_ended(job)) break;
    std::this_thread::sleep_for(progress_poll_time);
  }
  if (job.at("status") == "succeeded") {
    report_success(server, job);
  } else if (const std::optional<Failure> failure = nullable<Failure>(job, "error")) {
    print_error(fmt::format("{} failed: {}", id, failure->message()));
    if (job.at("started_at").is_number()) spdlog::info("to resume it: {}", text_of(job, "resume_command"));
  } else {
    print_error(fmt::format("{} was cancelled.", id));
  }
  return exit_code_of(job);
}

int follow_jobs(const http::ApiClient& server, const std::vector<std::string>& ids) {
  int worst = exit_done;
  for (const std::string& id : ids) worst = std::max(worst, follow_job(server, id));
  return worst;
}

void download_result(const http::ApiClient& server, const std::string& id, const std::string& name,
                     const fs::path& folder) {
  const std::string prefix = name + '/';
  ProgressBar bar;
  make_folders(folder);
  server.for_each(job_path(id, "/artifacts"), [&](const Json& artifact) {
    const std::string path = artifact.at("path");
    if (!path.starts_with(prefix) || !is_inner_path(path)) return;
    const FileDigest file{path.substr(prefix.size()), artifact.at("bytes"), artifact.at("sha256")};
    const auto progress = [&](uint64_t bytes, uint64_t total_bytes) {
      bar.transfer("downloading", file.name, bytes, total_bytes);
    };
    std::string route = job_path(id, "/artifacts");
    for (const fs::path& part : fs::path(path)) route += '/' + http::escape(part.string());
    make_folders((folder / file.name).parent_path());
    http::ApiClient::download(server.request("GET", route), file, folder / file.name, submit_tries, progress);
  });
}

void download_metrics(const http::ApiClient& server, const std::string& id, const fs::path& path) {
  AtomicFile file(path);
  server.for_each(job_path(id, "/metrics"), [&](Json line) {
    for (const char* key : {"id", "created_at", "attempt"}) line.erase(key);
    file.write(dump_json(line) + '\n');
  });
  file.commit();
}

void download_trace(const http::ApiClient& server, const std::string& id, const FileDigest& trace,
                    const fs::path& folder) {
  ProgressBar bar;
  const auto progress = [&](uint64_t bytes, uint64_t total_bytes) {
    bar.transfer("downloading", wire::trace_name, bytes, total_bytes);
  };
  make_folders(folder);
  // Under a new name, since a download would take an earlier trace for the start of this one.
  const fs::path staging = folder / fmt::format(".trace-{}", random_hex(4));
  try {
    http::ApiClient::download(server.request("GET", job_path(id, "/artifacts/") + wire::trace_name), trace, staging,
                              submit_tries, progress);
    rename_durably(staging, folder / wire::trace_name);
  } catch (...) {
    discard(staging);
    throw;
  }
  spdlog::info("the trace is in {}", (folder / wire::trace_name).string());
}

}  // namespace

int submit_command(const Options& options) {
  // Every spec is checked before the first is sent.
  std::vector<Json> documents;
  for (const std::vector<std::string>& swept : expand_sweeps(options.sweeps)) {
    std::vector<std::string> settings = options.settings;
    settings.insert(settings.end(), swept.begin(), swept.end());
    Json document = load_spec(options.spec_file, settings).document;
    for (const std::string& tag : swept) document.at("tags").push_back(tag);
    documents.push_back(parse_spec(document).document);
  }
  const http::ApiClient server = connect(options);
  Uploads uploads(server);
  for (Json& document : documents) uploads.replace_paths(document);

  if (options.dry_run) {
    dry_run(server, documents, uploads);
    return exit_done;
  }
  std::vector<std::string> ids;
  for (const Json& document : documents) print_line(ids.emplace_back(post_spec(server, document, false).at("id")));
  return options.follow ? follow_jobs(server, ids) : exit_done;
}

int wait_command(const Options& options) { return follow_jobs(connect(options), options.jobs); }

int pause_command(const Options& options) {
  const http::ApiClient server = connect(options);
  // All are asked before any is waited for, so that they save side by side.
  std::vector<std::string> asked;
  int worst = exit_done;
  for (const std::string& id : options.jobs) {
    try {
      server.post(job_path(id, "/pause"));
      asked.push_back(id);
    } catch (const Error& error) {
      print_error(error.what());
      worst = std::max(worst, exit_code(error.failure_class()));
    }
  }
  return std::max(worst, for_each_id(asked, [&](const std::string& id) {
                    while (true) {
                      const Json job = server.get(job_path(id), patient_tries);
                      if (job.at("pause_requested") == false) return text_of(job, "status");
                      std::this_thread::sleep_for(progress_poll_time);
                    }
                  }));
}

int resume_command(const Options& options) {
  const http::ApiClient server = connect(options);
  Json settings = read_settings(options.settings);
  Uploads(server).replace_paths(settings);
  const Json job =
      server.post(job_path(options.job, "/resume"), {{"checkpoint", options.checkpoint}, {"set", settings}});
  print_line(fmt::format("{} {}", options.job, text_of(job, "status")));
  return options.follow ? follow_job(server, options.job) : exit_done;
}

int cancel_command(const Options& options) {
  const http::ApiClient server = connect(options);
  return for_each_id(options.jobs,
                     [&](const std::string& id) { return text_of(server.post(job_path(id, "/cancel")), "status"); });
}

int delete_command(const Options& options) {
  const http::ApiClient server = connect(options);
  return for_each_id(options.ids, [&](const std::string& id) {
    http::ApiClient::call(server.request("DELETE", item_path(wire::is_file_id(id) ? "files" : "jobs", id)));
    return "deleted";
  });
}

std::string download_job(const Options& options) {
  const http::ApiClient server = connect(options);
  const Json job = server.get(job_path(options.job));
  const fs::path output = fs::absolute(options.output.empty() ? options.job : options.output);
  // First, since a job that is running or has failed may have one too.
  if (const auto trace = nullable<FileDigest>(job, "trace")) download_trace(server, options.job, *trace, output);
  if (job.at("status") != "succeeded") {
    throw Error(
        FailureClass::unknown,
        fmt::format("{} has no result, since its status is {}", options.job, job.at("status").get<std::string>()),
        has_ended(job) ? "see `hone status`" : "run `hone wait` first");
  }
  if (const auto kept = nullable<std::string>(job, "output")) {
    throw Error(FailureClass::unknown, fmt::format("{} was run by hone train, which uploads no result", options.job),
                fmt::format("find it in {}", *kept));
  }
  const std::string name = nullable<std::string>(job, "result").value_or("adapter");
  const fs::path result = agent::result_path(output, name);
  const fs::path staging = output / fmt::format(".{}-{}", name, random_hex(4));
  try {
    download_result(server, options.job, name, staging);
    download_metrics(server, options.job, output / "metrics.jsonl");
    agent::SamplesFile(output / agent::samples_name, std::nullopt).add(fetch_samples(server, job));
    replace_folder(staging, result);
  } catch (...) {
    discard(staging);
    throw;
  }
  return result;
}

int download_command(const Options& options) {
  print_line(download_job(options));
  return exit_done;
}

}  // namespace hone::cli
