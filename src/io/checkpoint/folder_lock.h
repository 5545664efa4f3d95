#pragma once

#include <sys/types.h>

#include <filesystem>
#include <utility>

#include "base/descriptor.h"
#include "base/wait.h"

namespace mvd::core {

// A saver's turn in a folder, among the threads and processes of all machines. It is a lock on a
// regular file, since NFS passes no others to its server; and the process's own, so that no forked
// child keeps it when its holder dies. A file system that has no locks orders only threads.
class FolderLock {
 public:
  // Waits for as long as the holder gets on. The deadline is for one that does not.
  FolderLock(const std::filesystem::path& folder, const WaitLimit& limit);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

  // Tells those who wait that the holder is getting on.
  void show_progress() const;

 private:
  [[nodiscard]] bool try_lock();
  [[nodiscard]] bool try_lock_file();
  void let_other_threads_in() noexcept;

  const std::filesystem::path path_;
  std::pair<dev_t, ino_t> folder_;
  Descriptor file_;
  Descriptor reopened_;  // closing it would drop the lock
};

}  // namespace mvd::core
