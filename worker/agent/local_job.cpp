#include "worker/agent/local_job.hpp"

#include "common/files.hpp"

namespace hone::agent {

piped::LocalJob locate_inputs(const JobSpec& spec, const AllowedPaths& allowed,
                              const std::map<std::string, piped::LocalFile>& uploads) {
  piped::LocalJob job{.spec = spec.document, .model_id = spec.model};
  const auto locate_file = [&](const std::string& value) -> piped::LocalFile {
    if (uploads.contains(value)) return uploads.at(value);
    const fs::path path = allowed.resolve(value);
    File::open(path);
    return {.path = path, .name = value};
  };
  visit_references(job.spec, [&](std::string_view key, Reference reference, const std::string& value) {
    try {
      if (reference == Reference::model) {
        if (!parse_hub_id(value)) job.model_folder = allowed.resolve_folder(value);
      } else if (reference == Reference::adapter) {
        job.init_adapter_folder = allowed.resolve_folder(value);
      } else if (key == "data.chat_template") {
        job.template_file = locate_file(value);
      } else {
        (key == "data.eval" ? job.eval_files : job.train_files).push_back(locate_file(value));
      }
    } catch (const Error& error) {
      throw error.at(key);
    }
  });
  return job;
}

void fetch_job_model(piped::LocalJob& job, const std::optional<std::string>& pinned, const FetchOptions& options) {
  std::optional<HubId> id = parse_hub_id(job.model_id);
  if (!id) return;
  if (pinned && is_commit(*pinned)) id->revision = *pinned;
  try {
    const Snapshot snapshot = fetch_model(*id, options);
    job.model_folder = snapshot.folder;
    job.model_id = id->name;
    job.model_revision = snapshot.commit;
  } catch (const Error& error) {
    if (error.failure_class() == FailureClass::preempted) throw;
    throw error.at("model");
  }
}

}  // namespace hone::agent
