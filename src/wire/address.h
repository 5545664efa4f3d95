// Where a daemon listens.
#pragma once

#include <sys/un.h>

#include <string>

#include "base/descriptor.h"

namespace mvd::core {

struct Address {
  std::string path;  // absolute, so that it survives chdir
  bool given;        // by the user; no daemon is ever started at such an address
};

// `option`, else MVD_ADDRESS, else the user's default socket, whose private folder this creates.
Address resolve_address(const std::string& option);

sockaddr_un socket_address(const std::string& path);

// Both are non-blocking. try_connect gives no descriptor, and sets errno, if it fails.
Descriptor new_socket();
Descriptor try_connect(const std::string& path);

}  // namespace mvd::core
