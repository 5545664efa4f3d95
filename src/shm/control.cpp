#include "shm/control.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "base/error.h"
#include "shm/file_lock.h"

namespace mvd::core {
namespace {

// Beyond those of all clients.
std::uint64_t byte_for_pin(std::uint64_t salt) { return std::uint64_t{1} << 62 | salt >> 3; }

}  // namespace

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

Mapping Control::pin(std::uint64_t salt) const {
  if (identity() != identity_)
    fail(MVD_SYSTEM, "cannot pin a table: the program has closed a descriptor of its session");
  const std::string path = fmt::format("/proc/self/fd/{}", file_.get());
  const Descriptor own(checked(open(path.c_str(), O_RDONLY | O_CLOEXEC), "pin a table"));
  lock_byte(own.get(), byte_for_pin(salt));
  return {own.get(), sizeof(SegmentHeader), false};
}

bool Control::is_pinned(std::uint64_t salt) const {
  return byte_may_be_locked(file_.get(), byte_for_pin(salt));
}

}  // namespace mvd::core
