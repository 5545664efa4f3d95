#include "shm/control.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "base/error.h"
#include "shm/file_lock.h"

namespace mvd::core {

LifeLock::LifeLock(Descriptor control, ClientId client)
    : anchor_(control.get(), sizeof(ControlPage), false) {
  checked(madvise(anchor_.data(), anchor_.size(), MADV_DONTFORK), "keep a page from forks");
  lock_byte(control.get(), client);
}

Control::Control(Descriptor control, std::uint64_t instance)
    : file_(std::move(control)),
      identity_(identity()),
      mapping_(file_.get(), sizeof(ControlPage), false),
      page_(mapping_.at<ControlPage>(0)),
      instance_(instance) {
  page_->header.check(SegmentKind::kControl);
}

Control::FileIdentity Control::identity() const {
  struct stat file {};
  fstat(file_.get(), &file);
  return {file.st_dev, file.st_ino};
}

bool Control::lives(ClientId client) const {
  // A program that closes descriptors it does not own may have put another file at our number,
  // where everyone would look dead.
  return byte_may_be_locked(file_.get(), client) || identity() != identity_;
}

}  // namespace mvd::core
