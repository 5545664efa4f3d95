#include "io/checkpoint/folder_lock.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <mutex>
#include <optional>
#include <set>
#include <thread>

#include "base/error.h"
#include "base/per_process.h"
#include "base/scope_exit.h"

namespace mvd::core {
namespace {

using Inode = std::pair<dev_t, ino_t>;

// Those whose lock file a thread has open. The file's lock does not keep the other threads out, and
// one that closed the file would drop it.
struct EnteredFolders {
  std::mutex mutex;
  std::set<Inode> all;
};
ProcessWide<EnteredFolders> entered_folders;

std::optional<Inode> inode_of(const Descriptor& file) {
  struct stat facts {};
  if (fstat(file.get(), &facts) != 0) return std::nullopt;
  return Inode(facts.st_dev, facts.st_ino);
}

std::filesystem::file_time_type last_sign_of_life(const std::filesystem::path& lock_file) {
  std::error_code gone;
  return std::filesystem::last_write_time(lock_file, gone);
}

}  // namespace

FolderLock::FolderLock(const std::filesystem::path& folder, const WaitLimit& limit)
    : path_(std::filesystem::absolute(folder) / "checkpoint.lock") {
  struct stat facts {};
  checked(stat(folder.c_str(), &facts), "inspect " + folder.string());
  folder_ = {facts.st_dev, facts.st_ino};
  Wait wait(limit);
  for (auto seen = last_sign_of_life(path_); !try_lock();) {
    const bool is_late = wait.expired();
    if (const auto latest = last_sign_of_life(path_); latest != seen) {
      seen = latest;
      wait = Wait(limit);
    } else if (is_late) {
      fail(MVD_TIMEOUT,
           "waited {} s for another save into {}, which makes no progress; its process may be "
           "stopped, so continue or kill it",
           limit.seconds, folder.string());
    }
    wait.sleep_with([](std::chrono::nanoseconds longest) {
      std::this_thread::sleep_for(longest);
      return true;
    });
  }
}

FolderLock::~FolderLock() {
  unlink(path_.c_str());
  let_other_threads_in();
}

void FolderLock::show_progress() const { futimens(file_.get(), nullptr); }

bool FolderLock::try_lock() {
  EnteredFolders& entered = entered_folders.get();
  {
    const std::lock_guard lock(entered.mutex);
    if (!entered.all.insert(folder_).second) return false;
  }
  bool is_ours = false;
  const ScopeExit leave([&] {
    if (!is_ours) let_other_threads_in();
  });
  is_ours = try_lock_file();
  return is_ours;
}

bool FolderLock::try_lock_file() {
  constexpr int kFlags = O_RDWR | O_NOFOLLOW | O_CLOEXEC;
  file_ = Descriptor(open(path_.c_str(), kFlags | O_CREAT, 0666));
  if (!file_ && errno == ESTALE) return false;
  // Not fail_system, which would call a full disk a lack of memory.
  if (!file_)
    fail(MVD_SYSTEM, "cannot write {}: {}", path_.string(), std::generic_category().message(errno));
  struct flock lock = {F_WRLCK, SEEK_SET, 0, 0, 0};
  if (fcntl(file_.get(), F_SETLK, &lock) != 0)
    return errno == ENOLCK || errno == ENOSYS || errno == EOPNOTSUPP;
  // The holder before may have removed this file. Opening, unlike stat, asks an NFS server.
  reopened_ = Descriptor(open(path_.c_str(), kFlags));
  const std::optional<Inode> named = inode_of(reopened_);
  return named && named == inode_of(file_);
}

void FolderLock::let_other_threads_in() noexcept {
  file_ = {};
  reopened_ = {};
  if (EnteredFolders* const entered = entered_folders.held.find()) {
    const std::lock_guard lock(entered->mutex);
    entered->all.erase(folder_);
  }
}

}  // namespace mvd::core
