#include "service/endpoint.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cerrno>
#include <ctime>
#include <filesystem>

#include "base/error.h"
#include "transport/address.h"

namespace mvd::daemon {
namespace {

using core::checked;
using core::fail;

core::Descriptor lock_path(const std::string& socket_path) {
  core::socket_address(socket_path);  // refuses a path that is too long before any file is made
  const std::string path = socket_path + ".lock";
  for (;;) {
    core::Descriptor file(checked(
        open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600), "create " + path));
    if (flock(file.get(), LOCK_EX | LOCK_NB) != 0) {
      if (errno != EWOULDBLOCK) core::fail_system(errno, "lock " + path);
      fail(MVD_CONFLICT, "a daemon is already serving {}", socket_path);
    }
    // A leaving daemon may have unlinked the file between our opening and our locking it.
    struct stat locked {};
    checked(fstat(file.get(), &locked), "inspect " + path);
    if (locked.st_nlink > 0) return file;
  }
}

core::Descriptor listen_at(const std::string& path) {
  core::Descriptor socket = core::new_socket();
  const sockaddr_un address = core::socket_address(path);
  checked(fchmod(socket.get(), 0600), "make the socket private");  // bind gives the file this mode
  checked(bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
          "listen at " + path);
  checked(listen(socket.get(), SOMAXCONN), "listen at " + path);
  return socket;
}

}  // namespace

OwnFile::OwnFile(std::string path) : path_(std::move(path)) { lstat(path_.c_str(), &identity_); }

OwnFile::~OwnFile() {
  struct stat now {};
  if (lstat(path_.c_str(), &now) == 0 && now.st_dev == identity_.st_dev &&
      now.st_ino == identity_.st_ino) {
    unlink(path_.c_str());
  }
}

bool keep_fresh(const std::string& path) {
  constexpr std::time_t kFreshSeconds = 600;
  struct stat file {};
  if (lstat(path.c_str(), &file) != 0) return errno != ENOENT;
  if (std::time(nullptr) - std::min(file.st_atime, file.st_mtime) > kFreshSeconds)
    utimensat(AT_FDCWD, path.c_str(), nullptr, AT_SYMLINK_NOFOLLOW);
  return true;
}

PathClaim::PathClaim(std::string socket_path)
    : socket_path_(std::move(socket_path)),
      lock_(lock_path(socket_path_)),
      file_(std::in_place, socket_path_ + ".lock") {}

void PathClaim::mend() {
  if (keep_fresh(socket_path_ + ".lock")) return;
  const std::string folder = std::filesystem::path(socket_path_).parent_path();
  // Another user may have made it meanwhile.
  if (core::is_default_socket(folder + "/socket") || access(folder.c_str(), F_OK) != 0)
    core::make_private(folder);
  file_.reset();
  lock_ = lock_path(socket_path_);
  file_.emplace(socket_path_ + ".lock");
}

void PathClaim::remove_dead_socket() const {
  const std::string& path = socket_path_;
  struct stat status {};
  if (lstat(path.c_str(), &status) != 0) return;
  if (!S_ISSOCK(status.st_mode)) fail(MVD_INVALID, "{} exists and is not a socket", path);
  if (core::try_connect(path) || errno != ECONNREFUSED) {
    fail(MVD_CONFLICT, "another program is listening at {}", path);
  }
  checked(unlink(path.c_str()), "remove the old socket " + path);
}

Listener::Listener(const PathClaim& claim, std::string path) : path_(std::move(path)) {
  claim.remove_dead_socket();
  mend();
}

void Listener::mend() {
  if (socket_ && keep_fresh(path_)) return;
  file_.reset();
  socket_ = listen_at(path_);
  file_.emplace(path_);
}

}  // namespace mvd::daemon
