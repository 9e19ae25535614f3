#include "common/folders.hpp"

#include <fcntl.h>

#include <cerrno>
#include <cstdio>

#include "common/descriptor.hpp"
#include "common/files.hpp"

namespace hone {
namespace {

// Not every file system can, and one that has a real fault reports it for the files too.
void sync_names(const fs::path& folder) {
  ::fsync(Descriptor(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)).number());
}

}  // namespace

void discard(const fs::path& path) {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

void remove_by_way_of(const fs::path& folder, const fs::path& trash) {
  if (::rename(folder.c_str(), trash.c_str()) != 0 && errno != ENOENT) throw file_error("remove", folder, errno);
  discard(trash);
}

void sync_folder(const fs::path& folder) {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder))
    entry.is_directory() && !entry.is_symlink() ? sync_folder(entry.path()) : File::open(entry.path()).sync();
  sync_names(folder);
}

void replace_folder(const fs::path& made, const fs::path& target) {
  if (::renameat2(AT_FDCWD, made.c_str(), AT_FDCWD, target.c_str(), RENAME_EXCHANGE) == 0) {
    sync_names(target.parent_path());
    discard(made);
    return;
  }
  // Nothing is there yet, or the file system cannot exchange names, as NFS cannot.
  const fs::path old = made.string() + ".old";
  if (::rename(target.c_str(), old.c_str()) != 0 && errno != ENOENT) throw file_error("replace", target, errno);
  rename_durably(made, target);
  discard(old);
}

}  // namespace hone
