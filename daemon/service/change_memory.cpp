#include "service/change_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "shm/segment.h"

namespace mvd::daemon {
namespace {

core::Descriptor sparse_memory(std::uint64_t bytes) {
  core::Descriptor file(
      core::checked(memfd_create("mvd-changes", MFD_CLOEXEC), "create memory for changes"));
  core::checked(ftruncate(file.get(), static_cast<off_t>(bytes)), "size the memory for changes");
  return file;
}

}  // namespace

ChangeMemory::ChangeMemory(std::uint64_t bytes)
    : file_(sparse_memory(bytes)), mapping_(file_.get(), bytes, true) {}

core::Descriptor ChangeMemory::lend() const {
  return core::Descriptor(core::checked(fcntl(file_.get(), F_DUPFD_CLOEXEC, 0), "lend changes"));
}

void ChangeMemory::prepare(std::uint64_t bytes) {
  for (; huge_end_ < bytes && huge_end_ + core::kHugePageBytes <= mapping_.size();
       huge_end_ += core::kHugePageBytes)
    core::make_huge_page(file_.get(), mapping_, huge_end_);
}

void ChangeMemory::free_beyond(std::uint64_t bytes) {
  const std::uint64_t end = (bytes / core::kHugePageBytes + 1) * core::kHugePageBytes;
  if (end >= huge_end_) return;
  fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(end),
            static_cast<off_t>(mapping_.size() - end));
  huge_end_ = end;
}

}  // namespace mvd::daemon
