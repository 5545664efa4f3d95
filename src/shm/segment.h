#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/descriptor.h"
#include "shm/mapping.h"

namespace mvd::core {

enum class Backing { kShm, kMemfd };

inline constexpr const char* kShmFolder = "/dev/shm";

// Whole pages of a segment that lie on one NUMA node, or take turns over several.
struct Stretch {
  std::size_t offset;
  std::size_t bytes;
  std::vector<unsigned> nodes = {};  // empty if the kernel chooses
};

// A piece of shared memory, as the daemon holds it. Clients get descriptors and never use its name,
// so the name may be unlinked behind our back. Until it is, the memory outlives this.
class Segment {
 public:
  Segment(Backing backing, std::string name, std::size_t bytes);
  // One that another process has made.
  Segment(Descriptor file, std::string name);
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;

  // A mapping whose pages may not be touched before they have been allocated.
  [[nodiscard]] Mapping map() const;

  // Allocates their pages, so that a shortage shows now and never as SIGBUS later. Huge pages leave
  // each stretch on its nodes.
  [[nodiscard]] Mapping allocate(std::span<const Stretch> stretches, unsigned threads) const;

  // A descriptor of its own, with no lock on it.
  [[nodiscard]] Descriptor reopen(bool writable) const;

  // A descriptor for a client. The segment is in_use() until every copy of such a descriptor is
  // closed and every mapping made from one is gone, in forked children too.
  [[nodiscard]] Descriptor lend(bool writable) const;
  [[nodiscard]] bool in_use() const;

  // The same, for telling one borrower's use from the others'.
  [[nodiscard]] Descriptor lend_to(std::uint32_t borrower) const;
  [[nodiscard]] bool in_use_by(std::uint32_t borrower) const;

  // Whether it has a name in /dev/shm, and so lasts when nobody holds it.
  [[nodiscard]] bool is_linked() const;
  void unlink() const;

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] std::size_t size() const { return bytes_; }
  [[nodiscard]] int fd() const { return file_.get(); }

 private:
  [[nodiscard]] struct stat facts() const;

  std::string name_;
  Descriptor file_;
  std::size_t bytes_;
};

// Gives the mapped file a huge page round that offset. False if the kernel refuses such pages.
bool make_huge_page(int file, const Mapping& mapping, std::size_t offset);

}  // namespace mvd::core
