#include "transport/address.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include <boost/algorithm/string.hpp>

#include <cerrno>
#include <filesystem>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"

namespace mvd::core {
namespace {

constexpr std::string_view kTcpScheme = "tcp://";

std::vector<HostPort> hosts_in(const std::string& list) {
  std::vector<std::string> entries;
  boost::algorithm::split(entries, list, [](char letter) { return letter == ','; });
  if (entries.size() > kMaxShards)
    fail(MVD_LIMIT, "an address of {} daemons is past the limit of {}", entries.size(), kMaxShards);
  std::vector<HostPort> hosts;
  for (std::string& entry : entries) {
    boost::algorithm::trim(entry, std::locale::classic());
    if (boost::algorithm::istarts_with(entry, kTcpScheme)) entry.erase(0, kTcpScheme.size());
    if (entry.ends_with('/')) entry.pop_back();
    if (hosts.emplace_back(HostPort::parse(entry)).port == 0)
      fail(MVD_INVALID, "no daemon can be at port 0 of {}", hosts.back().host);
  }
  return hosts;
}

// As in HOST:PORT, or tcp:/HOST:PORT.
bool lacks_scheme(std::string_view address) {
  const std::size_t before_digits = address.find_last_not_of("0123456789");
  return before_digits != std::string_view::npos && address[before_digits] == ':' &&
         (address.find('/') == std::string_view::npos ||
          boost::algorithm::istarts_with(address, "tcp:"));
}

// Not below XDG_RUNTIME_DIR or TMPDIR: those differ between a login, cron and a batch job, and one
// user would end up with several daemons.
std::string runtime_folder() {
  const std::string folder = environment("MVD_RUNTIME_DIR");
  return folder.empty() ? fmt::format("/tmp/mvd-{}", geteuid()) : folder;
}

}  // namespace

void make_private(const std::string& folder) {
  if (mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) fail_system(errno, "create " + folder);
  struct stat status {};
  checked(lstat(folder.c_str(), &status), "inspect " + folder);
  if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || (status.st_mode & 022) != 0) {
    fail(MVD_SYSTEM,
         "{} is not a folder that only you can write to; set MVD_RUNTIME_DIR to one that is",
         folder);
  }
}

std::string private_folder() {
  std::string folder = runtime_folder();
  make_private(folder);
  return folder;
}

std::string default_socket() { return std::filesystem::absolute(private_folder()) / "socket"; }

bool is_default_socket(const std::string& path) {
  return std::filesystem::path(path).lexically_normal() ==
         (std::filesystem::absolute(runtime_folder()) / "socket").lexically_normal();
}

Address resolve_address(const std::string& option) {
  const std::string given = option.empty() ? environment("MVD_ADDRESS") : option;
  if (boost::algorithm::istarts_with(boost::algorithm::trim_left_copy(given), kTcpScheme))
    return {given, true, hosts_in(given),
            given == environment("MVD_ADDRESS") ? environment(kJobTokenVariable) : ""};
  if (given.find("://") != std::string::npos) {
    fail(MVD_INVALID, "the address '{}' is neither the path of a Unix socket nor tcp://HOST:PORT",
         given);
  }
  if (lacks_scheme(given)) {
    fail(MVD_INVALID,
         "the address '{}' needs tcp:// before its hosts, or ./ if it is the path of a socket",
         given);
  }
  if (given.empty()) return {default_socket(), false};
  return {std::filesystem::absolute(given), true};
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
