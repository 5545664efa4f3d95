#include "service/endpoint.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cerrno>

#include "base/error.h"
#include "wire/address.h"

namespace mvd::daemon {
namespace {

using core::checked;
using core::fail;

void remove_leftover_socket(const std::string& path) {
  struct stat status {};
  if (lstat(path.c_str(), &status) != 0) return;
  if (!S_ISSOCK(status.st_mode)) fail(MVD_INVALID, "{} exists and is not a socket", path);
  if (core::try_connect(path) || errno != ECONNREFUSED) {
    fail(MVD_CONFLICT, "another program is listening at {}", path);
  }
  checked(unlink(path.c_str()), "remove the old socket " + path);
}

}  // namespace

PathClaim::PathClaim(const std::string& socket_path) : path_(socket_path + ".lock") {
  core::socket_address(socket_path);  // refuses a path that is too long before any file is made
  // A leaving daemon unlinks the file, so the one that we locked may no longer be the one at path_.
  for (struct stat locked{}; locked.st_nlink == 0; fstat(file_.get(), &locked)) {
    file_ = core::Descriptor(checked(
        open(path_.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600), "create " + path_));
    if (flock(file_.get(), LOCK_EX | LOCK_NB) == 0) continue;
    if (errno != EWOULDBLOCK) core::fail_system(errno, "lock " + path_);
    fail(MVD_CONFLICT, "a daemon is already serving {}", socket_path);
  }
}

Listener::Listener(std::string path) : path_(std::move(path)), socket_(core::new_socket()) {
  remove_leftover_socket(path_);
  const sockaddr_un address = core::socket_address(path_);
  checked(fchmod(fd(), 0600), "make the socket private");  // bind gives the file this mode
  checked(bind(fd(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
          "listen at " + path_);
  checked(listen(fd(), SOMAXCONN), "listen at " + path_);
}

}  // namespace mvd::daemon
