#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>

#include "base/descriptor.h"

namespace mvd::daemon {

// Removes a file in the end, unless another has taken its place.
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

// A cleaner of /tmp goes by a file's age, so this renews it now and then. False if it is gone.
bool keep_fresh(const std::string& path);

// The sole right to serve at a socket path: a flock on PATH.lock, which ends with the process.
class PathClaim {
 public:
  // Throws MVD_CONFLICT if a daemon holds it.
  explicit PathClaim(std::string socket_path);

  // Claims it again if the file has been removed, or its folder.
  void mend();
  // And nothing else that may be at the path.
  void remove_dead_socket() const;

 private:
  const std::string socket_path_;
  core::Descriptor lock_;
  std::optional<OwnFile> file_;
};

// A listening socket that only this user can connect to.
class Listener {
 public:
  Listener(const PathClaim& claim, std::string path);

  // Listens anew if the socket has been removed.
  void mend();
  [[nodiscard]] int fd() const { return socket_.get(); }

 private:
  const std::string path_;
  core::Descriptor socket_;
  std::optional<OwnFile> file_;
};

}  // namespace mvd::daemon
