#pragma once

#include <string>

#include "base/descriptor.h"

namespace mvd::daemon {

// The sole right to serve at a socket path: a flock on PATH.lock, which ends with the process.
class PathClaim {
 public:
  // Throws MVD_CONFLICT if a daemon holds it.
  explicit PathClaim(const std::string& socket_path);
  ~PathClaim() { unlink(path_.c_str()); }

 private:
  std::string path_;
  core::Descriptor file_;
};

// A listening socket that only this user can connect to. It replaces a dead daemon's socket, and
// nothing else.
class Listener {
 public:
  explicit Listener(std::string path);
  ~Listener() { unlink(path_.c_str()); }

  [[nodiscard]] int fd() const { return socket_.get(); }

 private:
  std::string path_;
  core::Descriptor socket_;
};

}  // namespace mvd::daemon
