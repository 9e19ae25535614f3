#include "server/store/blobs.hpp"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>

#include <cassert>
#include <cerrno>

namespace hone::server {
namespace {

constexpr const char* incoming_extension = ".hone-upload";

}  // namespace

bool is_sha256(std::string_view text) {
  return text.size() == 64 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

IncomingBlob::~IncomingBlob() {
  std::error_code ignored;
  fs::remove(file_.path(), ignored);
}

void IncomingBlob::write(std::string_view bytes) {
  file_.write(bytes);
  hash_.update(bytes);
  bytes_ += bytes.size();
}

void IncomingBlob::finish() {
  file_.sync();
  sha256_ = hash_.finish();
}

void Blobs::prepare() const {
  make_folders(incoming_);
  make_folders(kept_);
  // Only by our own names, in case the data folder was somebody's already.
  for (const fs::directory_entry& entry : fs::directory_iterator(incoming_)) {
    if (entry.path().extension() == incoming_extension) fs::remove(entry.path());
  }
}

bool Blobs::has_room_for(uint64_t bytes) const {
  constexpr uintmax_t reserve_max = uintmax_t{1} << 30;
  std::error_code unknown;
  const fs::space_info space = fs::space(kept_, unknown);
  return unknown || space.capacity == 0 || space.available >= bytes + std::min(space.capacity / 20, reserve_max);
}

fs::path Blobs::new_incoming_path() const { return incoming_ / (random_hex(12) + incoming_extension); }

void Blobs::adopt(const IncomingBlob& blob) const {
  assert(is_sha256(blob.sha256()));
  rename_durably(blob.path(), kept_ / blob.sha256());
}

void Blobs::remove(const std::string& sha256) const {
  assert(is_sha256(sha256));
  std::error_code error;
  fs::remove(kept_ / sha256, error);
  if (error) spdlog::warn("{}", file_error("remove", kept_ / sha256, error.value()).what());
}

std::optional<uint64_t> Blobs::size(const std::string& sha256) const {
  if (!is_sha256(sha256)) return std::nullopt;
  std::error_code error;
  const uint64_t bytes = fs::file_size(kept_ / sha256, error);
  return error ? std::nullopt : std::optional(bytes);
}

std::optional<File> Blobs::open(const std::string& sha256) const {
  if (!is_sha256(sha256)) return std::nullopt;
  try {
    return File::open(kept_ / sha256);
  } catch (const Error&) {
    if (size(sha256)) throw;
    return std::nullopt;
  }
}

// On the folder itself: a lock file that root's backup had made would keep the server out.
std::optional<Descriptor> Blobs::hold(bool wait) const {
  Descriptor folder(::open(kept_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (::flock(folder.number(), wait ? LOCK_SH : LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return std::nullopt;
  return folder;
}

std::vector<std::string> Blobs::list() const {
  std::vector<std::string> hashes;
  for (const fs::directory_entry& entry : fs::directory_iterator(kept_)) {
    if (std::string name = entry.path().filename().string(); is_sha256(name)) hashes.push_back(std::move(name));
  }
  return hashes;
}

}  // namespace hone::server
