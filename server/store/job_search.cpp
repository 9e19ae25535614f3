// The list of jobs: filtered, sorted and paged.

#include "server/store/store.hpp"

namespace hone::server {
namespace {

struct JobSort {
  std::string_view name;
  std::string_view key;  // Of a row of `jobs`.
};

constexpr std::array job_sort_table{
    JobSort{"created_at", "position"},
    JobSort{"name", "(SELECT lower(spec ->> 'name') FROM job_documents WHERE job = jobs.id)"},
    JobSort{"owner", "owner"},
    JobSort{"status", "instr('running queued validating paused failed succeeded cancelled', status)"},
    JobSort{"progress", "(SELECT 1.0 * max(step) FROM metrics WHERE job = jobs.id AND kind = 'step') / total_steps"},
    JobSort{"loss",
            "(SELECT fields ->> 'loss' FROM metrics WHERE job = jobs.id AND kind = 'step' ORDER BY step DESC LIMIT 1)"},
    JobSort{"eval_loss", R"((SELECT fields ->> 'eval_loss' FROM metrics
        WHERE job = jobs.id AND kind = 'eval' AND step <= coalesce(selected_step, 1 << 62) ORDER BY step DESC LIMIT 1))"},
    JobSort{
        "restarts",
        "(SELECT max(count(*) - 1, 0) FROM assignments WHERE job = jobs.id AND attempt > 0 AND status != 'queued')"},
};

constexpr const char* matching_jobs = R"(
    SELECT * FROM jobs WHERE NOT dry_run AND NOT deleted AND status = coalesce(?1, status) AND owner = coalesce(?3, owner)
    AND (?2 IS NULL OR EXISTS (SELECT 1 FROM job_tags WHERE job = jobs.id AND tag = ?2))
    AND (?4 IS NULL OR instr(lower(id || char(10) || owner), lower(?4))
         OR EXISTS (SELECT 1 FROM job_tags WHERE job = jobs.id AND instr(lower(tag), lower(?4)))
         OR (SELECT instr(lower(spec ->> 'name'), lower(?4)) OR instr(lower(spec ->> 'model'), lower(?4))
             FROM job_documents WHERE job = jobs.id)))";

}  // namespace

std::vector<std::string_view> job_sorts() {
  std::vector<std::string_view> names(job_sort_table.size());
  std::ranges::transform(job_sort_table, names.begin(), &JobSort::name);
  return names;
}

Listing Store::jobs(const Page& page, const JobFilter& filter) {
  const std::vector<Json> arguments{Json(filter.status), Json(filter.tag), Json(filter.owner), Json(filter.text)};
  const Json cursor = position_in("jobs", page);
  const auto* const sort = std::ranges::find(job_sort_table, filter.sort, &JobSort::name);
  assert(sort != job_sort_table.end());
  if (sort == job_sort_table.begin()) return paged(matching_jobs, arguments, "position", cursor, page);

  // Jobs with no value come last in either direction: SQLite puts every number below every text, and that below a blob.
  const std::string key = fmt::format("coalesce({}, {})", sort->key, page.descending ? "-1e999" : "x'00'");
  const std::string sql = fmt::format(
      "{0} AND (?5 IS NULL OR ({1}, position) {2} (SELECT {1}, position FROM jobs WHERE position = ?5)) "
      "ORDER BY {1} {3}, position {3} LIMIT ?6",
      matching_jobs, key, page.descending ? '<' : '>', page.descending ? "DESC" : "ASC");
  return listing_of(database_.run(sql, arguments[0], arguments[1], arguments[2], arguments[3], cursor, page.limit + 1),
                    page);
}

}  // namespace hone::server
