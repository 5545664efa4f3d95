// Shared memory with no daemon behind it.
#pragma once

#include <sys/mman.h>

#include "base/error.h"
#include "shm/control.h"

namespace mvd::test {

// Its pages are allocated only as they are touched.
inline core::Descriptor new_file(std::size_t bytes) {
  core::Descriptor file(core::checked(memfd_create("segment", MFD_CLOEXEC), "create a segment"));
  core::checked(ftruncate(file.get(), static_cast<off_t>(bytes)), "size a segment");
  return file;
}

// Threads that wait for each other look at the daemon, which here is only this page. No client
// holds a lock on it, so each takes the others for dead.
inline core::Control new_control() {
  core::Descriptor file = new_file(sizeof(core::ControlPage));
  new (core::Mapping(file.get(), sizeof(core::ControlPage), true).data())
      core::ControlPage{.instance = 1, .daemon = 1};
  return {std::move(file), 1};
}

}  // namespace mvd::test
