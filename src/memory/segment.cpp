#include "memory/segment.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <boost/interprocess/shared_memory_object.hpp>

#include <atomic>
#include <cerrno>

#include "base/error.h"
#include "base/threads.h"
#include "memory/file_lock.h"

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

}  // namespace

Segment::Segment(Backing backing, std::string name, std::size_t bytes) : bytes_(bytes) {
  if (backing == Backing::kMemfd) {
    file_ = Descriptor(checked(memfd_create(name.c_str(), MFD_CLOEXEC), "create a memfd"));
  } else {
    file_ = create_shm(name);
    shm_name_ = std::move(name);
  }
}

Mapping Segment::allocate(unsigned threads) const {
  checked(ftruncate(file_.get(), static_cast<off_t>(bytes_)), "size a segment");
  Mapping mapping(file_.get(), bytes_, true);
  // Collapsing gives huge pages even where the shared-memory switch says "never". It needs one
  // page to start from and fills in the rest, which is faster than reserving small pages at all.
  // Where it is refused, small pages do.
  std::atomic<bool> is_refused = false;
  run_parts(bytes_ / kHugePageBytes, threads, [&](std::size_t page) {
    if (is_refused) return;
    const std::size_t offset = page * kHugePageBytes;
    reserve(file_.get(), offset, 1);
    if (madvise(mapping.data() + offset, kHugePageBytes, kMadviseCollapse) != 0 && errno != EAGAIN)
      is_refused = true;
  });
  reserve(file_.get(), 0, bytes_);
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

void Segment::unlink() {
  if (!shm_name_.empty()) ipc::shared_memory_object::remove(shm_name_.c_str());
  shm_name_.clear();
}

}  // namespace mvd::core
