#pragma once

#include <sys/stat.h>

#include <string>

#include "base/descriptor.h"

namespace mvd::daemon {

// Removes a file in the end, unless another has taken its place: if someone deletes a daemon's
// files, a second daemon can start at the same path.
class OwnFile {
 public:
  explicit OwnFile(std::string path);
  OwnFile(const OwnFile&) = delete;
  OwnFile& operator=(const OwnFile&) = delete;
  ~OwnFile();

 private:
  std::string path_;
  struct stat identity_ {};
};

// The sole right to serve at a socket path: a flock on PATH.lock, which ends with the process.
class PathClaim {
 public:
  // Throws MVD_CONFLICT if a daemon holds it.
  explicit PathClaim(const std::string& socket_path);

 private:
  core::Descriptor lock_;
  OwnFile file_;
};

// A listening socket that only this user can connect to. It replaces a dead daemon's socket, and
// nothing else.
class Listener {
 public:
  explicit Listener(const std::string& path);

  [[nodiscard]] int fd() const { return socket_.get(); }

 private:
  core::Descriptor socket_;
  OwnFile file_;
};

}  // namespace mvd::daemon
