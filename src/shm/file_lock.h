// Shared locks on single bytes, owned by an open file description. A mapping holds a reference to
// the description that it was made from, so such a lock lasts until the last mapping is gone too.
#pragma once

#include <fcntl.h>

#include <cstdint>

#include "base/error.h"

namespace mvd::core {

inline void lock_byte(int fd, std::uint64_t byte) {
  struct flock lock = {F_RDLCK, SEEK_SET, static_cast<off_t>(byte), 1, 0};
  checked(fcntl(fd, F_OFD_SETLK, &lock), "lock a segment");
}

// False only if the kernel says that no other description locks the byte. A count of 0 takes in all
// that follow.
inline bool byte_may_be_locked(int fd, std::uint64_t byte, off_t count = 1) {
  struct flock lock = {F_WRLCK, SEEK_SET, static_cast<off_t>(byte), count, 0};
  return fcntl(fd, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

inline bool any_byte_may_be_locked(int fd) { return byte_may_be_locked(fd, 0, 0); }

}  // namespace mvd::core
