#include "io/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <zlib.h>

#include <boost/algorithm/string/predicate.hpp>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <filesystem>
#include <system_error>

#include "base/buffer.h"
#include "base/text.h"

namespace mvd::core {
namespace {

constexpr unsigned kZlibBufferBytes = 128 << 10;
constexpr std::uint64_t kBytesAtOnce = 16 << 20;  // between two reports of progress
constexpr std::uint64_t kMostInflation = 1032;    // deflate's best

// The descriptor that a path such as /dev/stdout stands for. It may be a file that the shell is
// appending to, which must not be replaced.
std::optional<int> named_descriptor(std::string_view path) {
  if (path == "/dev/stdout") return STDOUT_FILENO;
  if (path == "/dev/stderr") return STDERR_FILENO;
  int number = 0;
  const std::size_t last = path.rfind('/') + 1;
  if ((path.substr(0, last) != "/dev/fd/" && path.substr(0, last) != "/proc/self/fd/") ||
      std::from_chars(path.begin() + last, path.end(), number).ec != std::errc()) {
    return std::nullopt;
  }
  return number;
}

// What a clone without Git LFS has in place of a model or a data set.
bool is_lfs_pointer(const Descriptor& file) {
  constexpr std::string_view kStart = "version https://git-lfs";
  std::string start(kStart.size(), '\0');
  return pread(file.get(), start.data(), start.size(), 0) > 0 && start == kStart;
}

// Where the file is, or will be. A link to it stays a link.
std::filesystem::path through_links(std::filesystem::path path) {
  std::error_code absent;
  while (std::filesystem::is_symlink(path, absent))
    path = path.parent_path() / std::filesystem::read_symlink(path);
  return path;
}

// A folder that may not be read, or a file system that syncs none, has done what it can.
void sync_folder_of(const std::filesystem::path& file) {
  const Descriptor folder(open(file.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder && fsync(folder.get()) != 0 && errno != EINVAL)
    fail_system(errno, "sync " + file.parent_path().string());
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

Input::Input(std::string path, Progress progress)
    : path_(std::move(path)), progress_(std::move(progress)), file_(nullptr, gzclose) {
  Descriptor file(checked(open(path_.c_str(), O_RDONLY | O_CLOEXEC), "open " + path_));
  struct stat facts {};
  checked(fstat(file.get(), &facts), "inspect " + path_);
  if (S_ISDIR(facts.st_mode)) fail_system(EISDIR, "read " + path_);
  if (S_ISREG(facts.st_mode)) size_ = facts.st_size;
  if (is_lfs_pointer(file)) reject("it is a Git LFS pointer; fetch the file with git lfs pull");
  file_.reset(gzdopen(file.get(), "rb"));
  if (!file_) throw std::bad_alloc();
  posix_fadvise(file.release(), 0, 0, POSIX_FADV_SEQUENTIAL);
  gzbuffer(file_.get(), kZlibBufferBytes);
  peek();  // from here on, zlib knows whether it is gzipped
}

void Input::check_stream() const {
  const int system_error = errno;
  int code = Z_OK;
  const std::string_view message = gzerror(file_.get(), &code);
  if (code == Z_ERRNO) fail_system(system_error, "read " + path_);
  if (code == Z_BUF_ERROR) reject("the file is truncated: its gzip stream does not end");
  if (code != Z_OK) reject("its gzip stream is damaged:{}", message.substr(message.rfind(':') + 1));
}

std::size_t Input::read_some(void* to, std::size_t bytes) {
  const std::size_t got = gzfread(to, 1, bytes, file_.get());
  if (got < bytes) check_stream();
  if (progress_ && bytes > kZlibBufferBytes && std::this_thread::get_id() == reporter_) {
    const auto done = static_cast<double>(gzoffset(file_.get()));
    progress_(size_.value_or(0) > 0 ? std::min(done / static_cast<double>(*size_), kMostDone) : 0);
  }
  return got;
}

void Input::read(void* to, std::uint64_t bytes, std::string_view what) {
  for (std::uint64_t done = 0; done < bytes; done += kBytesAtOnce) {
    const std::size_t some = std::min(kBytesAtOnce, bytes - done);
    if (read_some(static_cast<std::byte*>(to) + done, some) < some)
      reject("the file is truncated: it ends after {} bytes, inside {}", position(), what);
  }
}

void Input::skip(std::uint64_t bytes, std::string_view what) {
  if (size_ && !is_gzipped() && bytes <= most_left()) {
    if (gzseek(file_.get(), static_cast<z_off_t>(bytes), SEEK_CUR) >= 0) return;
  }
  const Buffer<std::byte> dropped(std::min<std::uint64_t>(bytes, 1 << 20));
  for (; bytes > 0; bytes -= std::min(bytes, dropped.size()))
    read(dropped.data(), std::min(bytes, dropped.size()), what);
}

int Input::get() {
  const int byte = gzgetc(file_.get());
  if (byte < 0) check_stream();
  return byte;
}

void Input::unget(int byte) {
  if (byte != kEnd) gzungetc(byte, file_.get());
}

int Input::peek() {
  const int byte = get();
  unget(byte);
  return byte;
}

void Input::expect_end(std::string_view after) {
  if (peek() != kEnd) reject("more follows {}, from byte {} on", after, position());
}

std::uint64_t Input::position() const { return gztell(file_.get()); }
bool Input::is_gzipped() const { return gzdirect(file_.get()) == 0; }

std::uint64_t Input::most_left() const {
  if (!size_) return UINT64_MAX;
  const std::uint64_t whole = is_gzipped() ? *size_ * kMostInflation : *size_;
  return whole - std::min(whole, position());
}

Output::Temporary::~Temporary() {
  if (!path.empty()) unlink(path.c_str());
}

Output::Output(std::string path) : path_(std::move(path)), file_(nullptr, gzclose) {
  struct stat old {};
  const bool exists = stat(path_.c_str(), &old) == 0;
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

Mapping Output::spool(std::uint64_t bytes) const {
  namespace fs = std::filesystem;
  std::string path =
      (is_unseen() ? fs::path(temporary_.path).parent_path() : fs::temp_directory_path()) /
      ".mvd-XXXXXX";
  const Descriptor file(mkostemp(path.data(), O_CLOEXEC));
  if (!file) report_failure();
  unlink(path.c_str());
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
