#include "shm/segment.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <boost/interprocess/shared_memory_object.hpp>

#include <algorithm>
#include <atomic>
#include <cerrno>

#include "base/error.h"
#include "base/threads.h"
#include "shm/file_lock.h"

namespace mvd::core {
namespace {

namespace ipc = boost::interprocess;

constexpr int kMadviseCollapse = 25;  // Linux 6.1; glibc 2.36 has no name for it
constexpr std::uint64_t kUseByte = 0;

Descriptor create_shm(const std::string& name) {
  try {
    const ipc::shared_memory_object object(ipc::create_only, name.c_str(), ipc::read_write,
                                           ipc::permissions(0600));
    const int fd = fcntl(object.get_mapping_handle().handle, F_DUPFD_CLOEXEC, 0);
    if (fd >= 0) return Descriptor(fd);
    const int error = errno;
    ipc::shared_memory_object::remove(name.c_str());
    fail_system(error, "keep a segment open");
  } catch (const ipc::interprocess_exception& error) {
    fail_system(error.get_native_error(), "create a segment in /dev/shm");
  }
}

void reserve(int fd, std::size_t offset, std::size_t bytes) {
  int error = EINTR;
  while (error == EINTR) {
    error = posix_fallocate(fd, static_cast<off_t>(offset), static_cast<off_t>(bytes));
  }
  if (error != 0) fail_system(error, "reserve shared memory");
}

// The small pages to grow huge ones from. Collapsing heeds no policy, and stays on the node of the
// page that it finds. Since small pages take turns, the choice among them makes huge ones do so.
void add_seeds(const Stretch& stretch, std::vector<std::size_t>& seeds) {
  const std::size_t page_bytes = getpagesize();
  const std::size_t pages_in_huge = kHugePageBytes / page_bytes;
  const std::size_t ways = std::clamp<std::size_t>(stretch.nodes.size(), 1, pages_in_huge);
  const std::size_t end = (stretch.offset + stretch.bytes) / kHugePageBytes;
  // Whole turns alone, so that a small table is spread evenly too.
  for (std::size_t turn = (stretch.offset + kHugePageBytes - 1) / kHugePageBytes;
       turn + ways <= end; turn += ways) {
    for (std::size_t way = 0; way < ways; ++way) {
      const std::size_t first = (turn + way) * pages_in_huge;
      seeds.push_back((first + (way + ways - first % ways) % ways) * page_bytes);
    }
  }
}

}  // namespace

Segment::Segment(Backing backing, std::string name, std::size_t bytes)
    : name_(std::move(name)),
      file_(backing == Backing::kShm
                ? create_shm(name_)
                : Descriptor(checked(memfd_create(name_.c_str(), MFD_CLOEXEC), "create a memfd"))),
      bytes_(bytes) {}

Segment::Segment(Descriptor file, std::string name)
    : name_(std::move(name)), file_(std::move(file)), bytes_(facts().st_size) {}

struct stat Segment::facts() const {
  struct stat found {};
  fstat(file_.get(), &found);
  return found;
}

Mapping Segment::map() const {
  checked(ftruncate(file_.get(), static_cast<off_t>(bytes_)), "size a segment");
  return {file_.get(), bytes_, true};
}

// Collapsing gives huge pages even where the shared-memory switch says "never". It needs one page
// to start from and fills in the rest, which is faster than reserving small pages at all.
bool make_huge_page(int file, const Mapping& mapping, std::size_t offset) {
  reserve(file, offset, 1);
  // Without a page table there, Linux 6.1 collapses and yet reports a refusal.
  [[maybe_unused]] const char touched = *mapping.at<volatile char>(offset);
  std::byte* const page = mapping.data() + offset / kHugePageBytes * kHugePageBytes;
  return madvise(page, kHugePageBytes, kMadviseCollapse) == 0 || errno == EAGAIN;
}

// Where huge pages are refused, small pages do.
Mapping Segment::allocate(std::span<const Stretch> stretches, unsigned threads) const {
  Mapping mapping = map();
  std::vector<std::size_t> seeds;
  for (const Stretch& stretch : stretches) add_seeds(stretch, seeds);
  std::atomic<bool> is_refused = false;
  run_parts(seeds.size(), threads, [&](std::size_t i) {
    if (!is_refused && !make_huge_page(file_.get(), mapping, seeds[i])) is_refused = true;
  });
  for (const Stretch& stretch : stretches) {
    if (stretch.bytes > 0) reserve(file_.get(), stretch.offset, stretch.bytes);
  }
  return mapping;
}

Descriptor Segment::reopen(bool writable) const {
  const std::string path = fmt::format("/proc/self/fd/{}", file_.get());
  const int flags = (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC;
  return Descriptor(checked(open(path.c_str(), flags), "reopen a segment through /proc"));
}

Descriptor Segment::lend(bool writable) const {
  Descriptor lent = reopen(writable);
  lock_byte(lent.get(), kUseByte);
  return lent;
}

bool Segment::in_use() const { return byte_may_be_locked(file_.get(), kUseByte); }

Descriptor Segment::lend_to(std::uint32_t borrower) const {
  Descriptor lent = lend(true);
  lock_byte(lent.get(), kUseByte + 1 + borrower);
  return lent;
}

bool Segment::in_use_by(std::uint32_t borrower) const {
  return byte_may_be_locked(file_.get(), kUseByte + 1 + borrower);
}

bool Segment::is_linked() const { return facts().st_nlink > 0; }

void Segment::unlink() const {
  if (is_linked()) ipc::shared_memory_object::remove(name_.c_str());
}

}  // namespace mvd::core
