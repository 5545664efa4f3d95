// Where a daemon listens.
#pragma once

#include <sys/un.h>

#include <string>
#include <vector>

#include "base/descriptor.h"
#include "transport/host_port.h"

namespace mvd::core {

struct Address {
  std::string path;  // absolute, so that it survives chdir; or tcp:// and the hosts
  bool given;        // by the user
  std::vector<HostPort> hosts = {};
  std::string token = {};   // if it came with the address, and is in no file
  bool is_awaited = false;  // connecting waits for a daemon that is expected there
  std::string owner = {};   // the job whose own daemon is started there if none answers
};

// How the ranks of an MPI job hand its token to the programs that they start.
inline constexpr const char* kJobTokenVariable = "MVD_JOB_TOKEN";

// `option`, else MVD_ADDRESS, else the user's default socket.
Address resolve_address(const std::string& option);

// Where the default socket and token are. This creates it.
std::string private_folder();
// Creates it too, and throws unless it is this user's alone.
void make_private(const std::string& folder);

std::string default_socket();
bool is_default_socket(const std::string& path);

sockaddr_un socket_address(const std::string& path);

// Both are non-blocking. try_connect gives no descriptor, and sets errno, if it fails.
Descriptor new_socket();
Descriptor try_connect(const std::string& path);

}  // namespace mvd::core
