#include "shm/mapping.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <boost/align/align_up.hpp>

#include <cerrno>

#include "base/error.h"
#include "base/text.h"

namespace mvd::core {
namespace {

namespace ipc = boost::interprocess;

// Lets mapped_region map a descriptor that came over a socket.
struct Mappable {
  int fd;
  [[nodiscard]] ipc::mapping_handle_t get_mapping_handle() const { return {fd, false}; }
};

// The kernel maps huge pages only at aligned addresses, and does not pick one for shared memory.
void* reserve_aligned_addresses(std::size_t bytes) {
  const std::size_t kept = boost::alignment::align_up(bytes, ipc::mapped_region::get_page_size());
  void* area = mmap(nullptr, kept + kHugePageBytes, PROT_NONE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (area == MAP_FAILED) fail_system(errno, "map " + exact_size(bytes));
  auto* start = static_cast<std::byte*>(boost::alignment::align_up(area, kHugePageBytes));
  const auto lead = static_cast<std::size_t>(start - static_cast<std::byte*>(area));
  if (lead > 0) munmap(area, lead);
  munmap(start + kept, kHugePageBytes - lead);
  return start;
}

ipc::mapped_region map(int fd, std::size_t bytes, bool writable) {
  struct stat file {};
  checked(fstat(fd, &file), "inspect a segment");
  if (static_cast<std::size_t>(file.st_size) < bytes) {
    fail(MVD_MISMATCH, "the segment has {} bytes, not {}", file.st_size, bytes);
  }
  void* address = bytes >= kHugePageBytes ? reserve_aligned_addresses(bytes) : nullptr;
  try {
    const ipc::mode_t mode = writable ? ipc::read_write : ipc::read_only;
    return {Mappable{fd}, mode, 0, bytes, address, address != nullptr ? MAP_FIXED : 0};
  } catch (const ipc::interprocess_exception& error) {
    if (address != nullptr) munmap(address, bytes);
    fail_system(error.get_native_error(), "map " + exact_size(bytes));
  }
}

}  // namespace

void SegmentHeader::check(SegmentKind expected) const {
  if (magic != kMagic || kind != expected) fail(MVD_MISMATCH, "the segment's header is damaged");
  if (version != kLayoutVersion) {
    fail(MVD_MISMATCH,
         "the daemon lays memory out in version {} and this library in version {}; use the same "
         "release of mvd for both",
         version, kLayoutVersion);
  }
}

Mapping::Mapping(int fd, std::size_t bytes, bool writable) : region_(map(fd, bytes, writable)) {
  // A worker's core would else hold every table that it maps. A kernel that refuses costs only
  // that.
  madvise(data(), size(), MADV_DONTDUMP);
}

}  // namespace mvd::core
