#include "io/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <zlib.h>

#include <boost/algorithm/string/predicate.hpp>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <system_error>

#include "base/text.h"

namespace mvd::core {
namespace {

constexpr unsigned kZlibBufferBytes = 128 << 10;
constexpr std::uint64_t kBytesAtOnce = 16 << 20;

// Where the file is, or will be. A link to it stays a link.
std::filesystem::path through_links(std::filesystem::path path) {
  std::error_code absent;
  while (std::filesystem::is_symlink(path, absent))
    path = path.parent_path() / std::filesystem::read_symlink(path);
  return path;
}

constexpr const char* kPartialPrefix = "mvd-";
constexpr const char* kPartialExtension = ".partial";

// A writer holds this lock on its temporary file, to tell it from one that a killed writer left.
bool try_lock_partial(const Descriptor& file) {
  struct flock lock = {F_WRLCK, SEEK_SET, 0, 0, 0};
  return fcntl(file.get(), F_OFD_SETLK, &lock) == 0;
}

// It spares recent ones, whose writer may have yet to lock them, or may be on a machine that keeps
// its locks to itself.
void remove_abandoned_partials(const std::filesystem::path& folder) {
  namespace fs = std::filesystem;
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::minutes(10);
  std::error_code fault;
  for (fs::directory_iterator entry(folder, fault); entry != fs::directory_iterator();
       entry.increment(fault)) {
    const fs::path& path = entry->path();
    if (!path.filename().string().starts_with(kPartialPrefix) ||
        path.extension() != kPartialExtension ||
        !is_random_token(path.stem().string().substr(std::strlen(kPartialPrefix))) ||
        !entry->is_regular_file(fault) || entry->last_write_time(fault) > long_ago)
      continue;
    const Descriptor file(open(path.c_str(), O_WRONLY | O_NOFOLLOW | O_CLOEXEC));
    if (file && try_lock_partial(file)) unlink(path.c_str());
  }
}

}  // namespace

// A folder that may not be read, or a file system that syncs none, has done what it can.
void sync_folder_of(const std::filesystem::path& file) {
  const Descriptor folder(open(file.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder && fsync(folder.get()) != 0 && errno != EINVAL)
    fail_system(errno, "sync " + file.parent_path().string());
}

void make_folders(const std::filesystem::path& folder) {
  if (folder.empty()) fail(MVD_INVALID, "the folder's name is empty");
  std::filesystem::path path;
  for (const std::filesystem::path& part : std::filesystem::absolute(folder)) {
    std::error_code fault;
    if (std::filesystem::is_directory(path /= part, fault)) continue;
    std::filesystem::create_directory(path, fault);
    if (fault) fail(MVD_SYSTEM, "cannot make the folder {}: {}", path.string(), fault.message());
    sync_folder_of(path);
  }
}

Output::Temporary::~Temporary() {
  if (!path.empty()) unlink(path.c_str());
}

Output::Output(std::string path) : path_(std::move(path)), file_(nullptr, gzclose) {
  struct stat old {};
  const bool exists = stat(path_.c_str(), &old) == 0;
  // It may be a file that the shell is appending to, which must not be replaced.
  if (const std::optional<int> open_already = named_descriptor(path_)) {
    descriptor_ = Descriptor(fcntl(*open_already, F_DUPFD_CLOEXEC, 0));
  } else if (exists && access(path_.c_str(), W_OK) != 0) {
    report_failure();
  } else if (exists && !S_ISREG(old.st_mode)) {
    descriptor_ = Descriptor(open(path_.c_str(), O_WRONLY | O_CLOEXEC));
  } else {
    if (errno == ELOOP && !exists) report_failure();
    target_ = through_links(path_);
    // A file with no name goes with the process, however that ends. NFS has no such files.
    const std::filesystem::path folder = std::filesystem::absolute(target_).parent_path();
    temporary_.path = folder / (kPartialPrefix + random_token() + kPartialExtension);
    descriptor_ = Descriptor(open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666));
    is_nameless_ = static_cast<bool>(descriptor_);
    if (!is_nameless_) {
      remove_abandoned_partials(folder);
      descriptor_ =
          Descriptor(open(temporary_.path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    }
    if (descriptor_) try_lock_partial(descriptor_);
    if (descriptor_ && exists) fchmod(descriptor_.get(), old.st_mode & 0777);
  }
  if (!descriptor_) report_failure();
  Descriptor copy(fcntl(descriptor_.get(), F_DUPFD_CLOEXEC, 0));
  file_.reset(gzdopen(copy.get(), boost::iends_with(path_, ".gz") ? "wb3" : "wbT"));
  if (!file_) report_failure();
  copy.release();
  gzbuffer(file_.get(), kZlibBufferBytes);
}

// Not fail_system, which would call a full disk a lack of memory.
void Output::report_failure() const {
  fail(MVD_SYSTEM, "cannot write {}: {}", path_, std::generic_category().message(errno));
}

void Output::write(const void* from, std::uint64_t bytes) {
  if (bytes > 0 && gzfwrite(from, 1, bytes, file_.get()) != bytes) report_failure();
  // So that the disk works while we do, and not only in the final sync.
  if ((unsent_ += bytes) < kBytesAtOnce || temporary_.path.empty()) return;
  sync_file_range(descriptor_.get(), 0, 0, SYNC_FILE_RANGE_WRITE);
  unsent_ = 0;
}

void Output::write_pages(std::span<const std::byte> pages) {
  if (!pages.empty() && !temporary_.path.empty() && gzdirect(file_.get()) != 0) {
    if (gzflush(file_.get(), Z_SYNC_FLUSH) != Z_OK) report_failure();
    fcntl(descriptor_.get(), F_SETFL, O_DIRECT);
    pages =
        pages.subspan(std::max<ssize_t>(::write(descriptor_.get(), pages.data(), pages.size()), 0));
    fcntl(descriptor_.get(), F_SETFL, 0);
  }
  write(pages.data(), pages.size());  // what was refused, for whatever cause
}

Descriptor create_nameless_file(const std::filesystem::path& folder) {
  std::string path = folder / ".mvd-XXXXXX";
  Descriptor file(
      checked(mkostemp(path.data(), O_CLOEXEC), "create a temporary file in " + folder.string()));
  unlink(path.c_str());
  return file;
}

Mapping Output::spool(std::uint64_t bytes) const {
  namespace fs = std::filesystem;
  const Descriptor file = create_nameless_file(is_unseen() ? fs::path(temporary_.path).parent_path()
                                                           : fs::temp_directory_path());
  // A full disk would else show as SIGBUS.
  errno = posix_fallocate(file.get(), 0, static_cast<off_t>(bytes));
  if (errno != 0) report_failure();
  return {file.get(), bytes, true};
}

void Output::finish() {
  if (!file_) return;
  if (gzclose(file_.release()) != Z_OK) report_failure();
  if (!temporary_.path.empty() && fsync(descriptor_.get()) != 0) report_failure();
}

void Output::set_time(const timespec& time) const {
  futimens(descriptor_.get(), std::array{time, time}.data());
}

void Output::commit() {
  finish();
  if (is_nameless_ && linkat(AT_FDCWD, fmt::format("/proc/self/fd/{}", descriptor_.get()).c_str(),
                             AT_FDCWD, temporary_.path.c_str(), AT_SYMLINK_FOLLOW) != 0) {
    report_failure();
  }
  if (temporary_.path.empty()) return;
  if (rename(temporary_.path.c_str(), target_.c_str()) != 0) report_failure();
  sync_folder_of(std::exchange(temporary_.path, ""));
}

}  // namespace mvd::core
