// POST /v1/jobs.

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include "common/words.hpp"
#include "server/api/call.hpp"
#include "server/http/limits.hpp"

namespace hone::server {
namespace {

struct Submission {
  Json document;
  std::optional<JobSpec> spec;
  std::vector<SpecProblem> problems;
};

// Holds on to the problems, so that unknown files can be listed with them.
Submission read_submission(std::string_view text) {
  Submission submission{.document = read_spec_text(text)};
  try {
    submission.spec = parse_spec(submission.document);
  } catch (const SpecError& error) {
    submission.problems = error.problems();
  }
  return submission;
}

JobRow admit(Store& store, const JobRow& job, Submission submission, Instant now) {
  std::optional<JobRow> earlier = submission.spec ? find_repeated(store, job, submission.spec->document) : std::nullopt;
  if (earlier) return std::move(*earlier);
  const std::set<std::string> files = files_named(store, submission.document, submission.problems);
  if (submission.spec) check_sbatch_options(store, *submission.spec, submission.problems);
  if (!submission.problems.empty()) throw SpecError(std::move(submission.problems));

  const int64_t most = job.dry_run ? limits::dry_runs : limits::waiting_jobs;
  if (store.count_waiting(job.dry_run) >= most) {
    throw Problem(429, "queue_full",
                  fmt::format("{} are waiting already", counted(most, job.dry_run ? "dry run" : "job")),
                  "try again when some have ended");
  }
  return Lifecycle(store, now).submit(job, *submission.spec, files);
}

// Waits for a dry run's preflight, and removes the job however the request ends.
class DryRun {
 public:
  DryRun(Controller& controller, std::string id) : controller_(controller), id_(std::move(id)) {}
  DryRun(const DryRun&) = delete;
  DryRun& operator=(const DryRun&) = delete;
  ~DryRun() {
    try {
      controller_.write_later([id = id_](Store& store, Instant /*now*/) { store.delete_dry_runs(id); });
    } catch (const std::exception& error) {
      spdlog::warn("the dry run {} stays until the next start: {}", id_, error.what());
    }
  }

  std::optional<Response> poll() {
    std::optional<Response> response;
    controller_.read([&](Store& store) {
      const JobRow job = store.job(id_).value();
      if (job.error)
        throw Problem(400, std::string(to_string(job.error->failure_class)), job.error->cause, job.error->fix);
      if (job.status == Status::succeeded) response = json_response(store.preflight(id_));
    });
    if (!response && waited_.seconds() > std::chrono::duration<double>(limits::dry_run_time).count()) {
      throw Problem(504, "timeout", fmt::format("preflight took over {} s", limits::dry_run_time.count()),
                    "submit the job without dry_run, or run `hone check`");
    }
    return response;
  }

 private:
  Controller& controller_;
  std::string id_;
  Stopwatch waited_;
};

Reply submit_text(Controller& controller, JobRow job, std::string_view text) {
  Submission submission = read_submission(text);
  Json rendered;
  controller.write([&](Store& store, Instant now) {
    job = admit(store, job, std::move(submission), now);
    rendered = render_job(store, job);
  });
  if (job.dry_run) return Pending{[dry_run = std::make_shared<DryRun>(controller, job.id)] { return dry_run->poll(); }};
  Response response = json_response(rendered, 201);
  response.headers["Location"] = "/v1/jobs/" + job.id;
  return response;
}

}  // namespace

Reply create_job(const Call& call) {
  JobRow job{.owner = call.caller.name, .dry_run = call.flag("dry_run")};
  // A mistyped dry_run would start a real job.
  for (const auto& [name, value] : call.request.query) {
    if (name == "dry_run" || (name == "samples" && job.dry_run)) continue;
    throw Problem(400, "bad_parameter", fmt::format("{} is not a parameter here", excerpt(name)),
                  "use dry_run=true, and samples only with it", name);
  }
  job.samples = static_cast<int>(call.number("samples", 0, 0, limits::samples));
  if (!job.dry_run) job.idempotency_key = idempotency_key(call);
  const auto text = std::make_shared<std::string>();
  return Intake{.bytes_max = limits::spec_bytes,
                .write = [text](std::string_view bytes) { *text += bytes; },
                .finish = [&controller = call.controller, job, text] { return submit_text(controller, job, *text); }};
}

}  // namespace hone::server
