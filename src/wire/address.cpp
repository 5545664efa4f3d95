#include "wire/address.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include <cerrno>
#include <filesystem>

#include "base/error.h"
#include "base/text.h"

namespace mvd::core {
namespace {

// Not below XDG_RUNTIME_DIR or TMPDIR: those differ between a login, cron and a batch job, and one
// user would end up with several daemons.
std::string private_folder() {
  std::string folder = environment("MVD_RUNTIME_DIR");
  if (folder.empty()) folder = fmt::format("/tmp/mvd-{}", geteuid());
  if (mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) fail_system(errno, "create " + folder);
  struct stat status {};
  checked(lstat(folder.c_str(), &status), "inspect " + folder);
  if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || (status.st_mode & 022) != 0) {
    fail(MVD_SYSTEM,
         "{} is not a folder that only you can write to; set MVD_RUNTIME_DIR to one that is",
         folder);
  }
  return folder;
}

}  // namespace

Address resolve_address(const std::string& option) {
  const std::string given = option.empty() ? environment("MVD_ADDRESS") : option;
  if (given.find("://") != std::string::npos) {
    fail(MVD_INVALID, "the address '{}' is not the path of a Unix socket", given);
  }
  const std::string path = given.empty() ? private_folder() + "/socket" : given;
  return {std::filesystem::absolute(path), !given.empty()};
}

sockaddr_un socket_address(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  if (path.size() >= sizeof address.sun_path) {
    fail(MVD_LIMIT, "the socket path {} is {} bytes long; the limit is {}", path, path.size(),
         sizeof address.sun_path - 1);
  }
  path.copy(address.sun_path, path.size());
  return address;
}

Descriptor new_socket() {
  return Descriptor(
      checked(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "create a socket"));
}

Descriptor try_connect(const std::string& path) {
  const sockaddr_un address = socket_address(path);
  Descriptor socket = new_socket();
  if (connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) {
    return socket;
  }
  const int error = errno;
  socket = Descriptor();
  errno = error;
  return socket;
}

}  // namespace mvd::core
