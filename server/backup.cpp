#include "server/backup.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <cerrno>

#include "common/file_lock.hpp"
#include "common/folders.hpp"
#include "server/scheduler/lifecycle.hpp"
#include "server/server.hpp"

namespace hone::server {
namespace {

constexpr const char* last_whole_name = "last-whole.db";
constexpr size_t copy_piece_bytes = size_t{1} << 20;

bool is_new_or_empty(const fs::path& folder) {
  return !fs::exists(folder) || (fs::is_directory(folder) && fs::is_empty(folder));
}

void make_private_folder(const fs::path& folder) {
  make_folders(folder);
  if (::chmod(folder.c_str(), 0700) != 0) throw file_error("restrict", folder, errno);
}

// Returns whether it was there and had its hash.
bool copy_blob(const Blobs& from, const Blobs& to, const std::string& hash) {
  const std::optional<File> source = from.open(hash);
  if (!source) return false;
  IncomingBlob copy(to.new_incoming_path());
  std::string piece(copy_piece_bytes, '\0');
  while (const size_t count = source->read_at(copy.bytes(), piece))
    copy.write(std::string_view(piece).substr(0, count));
  copy.finish();
  if (copy.sha256() == hash) to.adopt(copy);
  return copy.sha256() == hash;
}

// Leaves the database in `to`/staging, for the caller to put in place.
Copied copy_folder(const fs::path& from, const fs::path& to, std::set<std::string>& hashes) {
  const Blobs source(from);
  const Blobs target(to);
  const std::optional<Descriptor> held = source.hold(true);
  target.prepare();
  discard(to / "staging");
  make_folders(to / "staging");
  Store(from, Database::Access::read).copy_database(to / "staging");
  File::open(to / "staging" / database_name).sync();
  hashes = Store(to / "staging", Database::Access::read).blobs_in_use();

  Copied copied{.files = std::ssize(hashes)};
  for (const std::string& hash : hashes) {
    if (target.size(hash)) continue;
    if (!copy_blob(source, target, hash)) {
      copied.lost.push_back(from / "blobs" / hash);
      continue;
    }
    ++copied.new_files;
    copied.new_bytes += target.size(hash).value_or(0);
  }
  if (fs::exists(from / token_file_name))
    write_file_atomically(to / token_file_name, read_file(from / token_file_name), 0600);
  return copied;
}

void commit_database(const fs::path& folder) {
  rename_durably(folder / "staging" / database_name, folder / database_name);
  discard(folder / "staging");
}

// A server that has lost its folder starts afresh, and its first backup must not replace the one that would mend that.
void require_same_server(const fs::path& data_dir, const fs::path& backup) {
  const auto id_in = [](const fs::path& folder) {
    return Store(folder, Database::Access::read).setting(server_id_setting);
  };
  if (!fs::exists(backup / database_name) || id_in(backup) == id_in(data_dir)) return;
  throw Error(FailureClass::bad_config,
              fmt::format("{} is the backup of another server than the one in {}", backup.string(), data_dir.string()),
              "check --data-dir; restore that backup if this server has lost its data, or name a new folder");
}

// Their workers have moved on, and have forgotten the reports that the backup lacks.
void end_attempts(const fs::path& data_dir) {
  Store store(data_dir, Database::Access::write);
  store.transaction([&] {
    for (AssignmentRow& assignment : store.open_assignments()) {
      Lifecycle(store, wall_clock())
          .lose(assignment, assignment.worker,
                {FailureClass::preempted, "the server was restored from a backup", "resume the job"});
    }
  });
}

}  // namespace

Copied back_up(const fs::path& data_dir, const fs::path& backup) {
  if (!fs::exists(data_dir / database_name)) {
    throw Error(FailureClass::bad_config, fmt::format("no server has run from {}", data_dir.string()),
                "give the --data-dir of yours");
  }
  if (!is_new_or_empty(backup) && !fs::exists(backup / backup_file_name)) {
    throw Error(FailureClass::bad_config, fmt::format("{} is neither empty nor a backup", backup.string()),
                "name a new folder");
  }
  make_private_folder(backup);
  const std::optional<FileLock> lock = FileLock::try_lock(backup / backup_file_name);
  if (!lock)
    throw Error(FailureClass::bad_config, fmt::format("another backup is writing to {}", backup.string()),
                "wait for it");
  require_same_server(data_dir, backup);
  const Instant started_at = wall_clock();
  std::set<std::string> hashes;
  Copied copied = copy_folder(data_dir, backup, hashes);
  const bool is_whole = copied.lost.empty();
  if (!is_whole && fs::exists(backup / database_name) && !fs::exists(backup / last_whole_name))
    fs::copy_file(backup / database_name, backup / last_whole_name);
  commit_database(backup);
  File::create(backup / backup_file_name)
      .write(dump_json({{"format", 1}, {"version", HONE_VERSION}, {"created_at", unix_seconds(started_at)}}, 2) + '\n');
  if (!is_whole) return copied;  // An older checkpoint may now be the only good one.
  discard(backup / last_whole_name);
  const Blobs blobs(backup);
  const std::optional<Descriptor> unread = blobs.hold(false);  // By a restore.
  for (const std::string& hash : unread ? blobs.list() : std::vector<std::string>()) {
    if (!hashes.contains(hash)) blobs.remove(hash);
  }
  return copied;
}

Copied restore_backup(const fs::path& backup, const fs::path& data_dir) {
  if (!fs::exists(backup / backup_file_name) || !fs::exists(backup / database_name)) {
    throw Error(FailureClass::bad_config, fmt::format("{} holds no finished backup", backup.string()),
                "name a folder that `hone backup` wrote");
  }
  if (!is_new_or_empty(data_dir)) {
    throw Error(FailureClass::bad_config,
                fmt::format("{} is not empty, and a restore replaces nothing", data_dir.string()),
                "give a new --data-dir, or stop its server and move that folder away");
  }
  make_private_folder(data_dir);
  const File lock = claim_data_dir(data_dir);
  std::set<std::string> hashes;
  Copied copied = copy_folder(backup, data_dir, hashes);
  end_attempts(data_dir / "staging");
  commit_database(data_dir);
  return copied;
}

}  // namespace hone::server
