#include "state/state_folder.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>

#include <algorithm>
#include <charconv>

#include "base/resources.h"
#include "base/text.h"
#include "io/checkpoint/checkpoint.h"
#include "io/file.h"
#include "recovery/records.h"

namespace mvd::daemon {

namespace fs = std::filesystem;

namespace {

constexpr const char* kFollowersMark = ".follower";

}  // namespace

StateFolder::StateFolder(Service& service, Policy policy)
    : service_(service), policy_(std::move(policy)) {
  claim();
  resume();
  publish_status("");
  start_saver();
  service.set_saver(std::bind_front(&StateFolder::answer, this));
}

void StateFolder::make_mark(const fs::path& mark) {
  const core::Descriptor made(core::checked(
      open(mark.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666), "create " + mark.string()));
  core::sync_folder_of(mark);
}

// A follower's saves would replace any other daemon's with its source's objects, so it takes only a
// folder that is empty or has its mark.
void StateFolder::check_role() const {
  const fs::path mark = policy_.folder / kFollowersMark;
  if (is_followers_ == fs::exists(mark)) return;
  if (!numbers_newest_first().empty()) {
    core::fail(MVD_CONFLICT, "{} has the state of {}", policy_.folder.string(),
               is_followers_ ? "a daemon that took writes, which following would replace; name "
                               "another folder, or leave out --follow"
                             : "a follower; start it with --follow, and then run mvd promote if it "
                               "is to take writes");
  }
  if (is_followers_) return make_mark(mark);
  fs::remove(mark);
  core::sync_folder_of(mark);
}

void StateFolder::note_promotion() {
  is_followers_ = false;
  const fs::path mark = policy_.folder / kFollowersMark;
  if (fs::remove(mark)) core::sync_folder_of(mark);
}

// Also before each save, since the folder may have been removed or replaced. The lock is on a file
// that is open for writing, as NFS needs: it keeps a folder's locks to one machine.
void StateFolder::claim() {
  const std::string folder = policy_.folder;
  const std::string path = policy_.folder / ".lock";
  core::make_folders(folder);
  core::checked(access(folder.c_str(), W_OK), "write in " + folder);
  if (std::error_code gone;
      claim_ && fs::equivalent(path, fmt::format("/proc/self/fd/{}", claim_.get()), gone))
    return;
  core::Descriptor opened(
      core::checked(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666), "create " + path));
  if (flock(opened.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) core::fail_system(errno, "lock " + path);
    core::fail(MVD_CONFLICT, "another daemon keeps its state in {}", folder);
  }
  check_role();
  claim_ = std::move(opened);
}

// For a successor: the memory is as new as the checkpoints up to that number, or newer.
void StateFolder::record(std::uint64_t number, bool is_restored) {
  service_.journal().note(change_of(
      record::kStateFolder,
      {{"folder", fs::canonical(policy_.folder)}, {"number", number}, {"restored", is_restored}}));
}

void StateFolder::publish_status(const std::string& failure) {
  SaveStatus status{.folder = policy_.folder, .failure = failure};
  try {
    if (const auto numbers = numbers_newest_first(); !numbers.empty())
      status.saved_at = time_of(numbers.front());
  } catch (const fs::filesystem_error&) {
    // With no folder, there is no checkpoint.
  }
  service_.set_save_status(std::move(status));
}

std::chrono::system_clock::time_point StateFolder::time_of(std::uint64_t number) const {
  return std::chrono::file_clock::to_sys(
      fs::last_write_time(path_of(number) / core::kCheckpointFile));
}

std::string StateFolder::describe_age(std::uint64_t number) const {
  const std::chrono::duration<double> age = std::chrono::system_clock::now() - time_of(number);
  return fmt::format("{}, which is {} old", path_of(number).string(), rounded_time(age.count()));
}

void StateFolder::resume() {
  const std::vector<std::uint64_t> numbers = numbers_newest_first();
  const std::uint64_t newest = numbers.empty() ? 0 : numbers.front();
  const core::Json known = service_.journal().find(record::kStateFolder);
  const bool is_ours = !known.is_null() && known.at("number") >= newest &&
                       known.at("folder") == fs::canonical(policy_.folder).string();
  if (numbers.empty()) refuse_misnamed_checkpoint();
  if (service_.objects().empty() && !(is_ours && known.at("restored"))) {
    record(newest, false);
    restore_newest();
    saved_fingerprint_ = fingerprint();
  } else if (!numbers.empty()) {
    // Whichever of the two we took, the next saves would wipe out the other.
    if (!is_ours) {
      core::fail(MVD_CONFLICT,
                 "an earlier daemon has left objects in shared memory that did not come from {}; "
                 "without --state-dir, {}",
                 path_of(newest).string(), resume_or_free(service_.socket_path()));
    }
    restore_lost(newest);
  }
  record(newest, true);
}

void StateFolder::restore_lost(std::uint64_t number) {
  std::map<std::string, bool> is_lost;  // under every owner, since a restore goes by name
  for (const auto& [object, job] : service_.objects())
    is_lost.try_emplace(object->name(), true).first->second &= object->is_lost();
  for (const auto& [name, lost] : is_lost) {
    if (!lost) continue;
    try {
      core::restore(service_.own_link(), path_of(number),
                    {.names = {name}, .threads = core::unshared_threads()});
      spdlog::warn("restored '{}' from {}", name, describe_age(number));
    } catch (const core::Error& error) {
      if (error.status() != MVD_NOT_FOUND) throw;
    }
  }
}

fs::path StateFolder::path_of(std::uint64_t number) const {
  return policy_.folder / fmt::format("{:06}", number);
}

// Not those of saves that came to nothing, which are used again.
std::vector<std::uint64_t> StateFolder::numbers_newest_first() const {
  std::vector<std::uint64_t> numbers;
  for (const fs::directory_entry& entry : fs::directory_iterator(policy_.folder)) {
    const std::string name = entry.path().filename();
    std::uint64_t number = 0;
    std::from_chars(name.data(), name.data() + name.size(), number);
    if (path_of(number).filename() == name && fs::exists(entry.path() / core::kCheckpointFile))
      numbers.push_back(number);
  }
  std::ranges::sort(numbers, std::greater());
  return numbers;
}

// To start empty beside it would look like a restore.
void StateFolder::refuse_misnamed_checkpoint() const {
  if (fs::exists(policy_.folder / core::kCheckpointFile)) {
    core::fail(MVD_INVALID,
               "{} is one checkpoint, not a state folder; name another folder, and bring this one "
               "in with mvd restore",
               policy_.folder.string());
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(policy_.folder)) {
    if (std::error_code unreadable; fs::exists(entry.path() / core::kCheckpointFile, unreadable)) {
      core::fail(MVD_INVALID,
                 "the checkpoint {} has no number; to start from it, rename it to {}, or else move "
                 "it away",
                 entry.path().string(), path_of(1).string());
    }
  }
}

// Only damage is a reason to go back. With too little memory, say, an older one would pass for the
// newest, which would in time be deleted.
void StateFolder::restore_newest() {
  const std::vector<std::uint64_t> numbers = numbers_newest_first();
  for (auto number = numbers.begin(); number != numbers.end(); ++number) {
    try {
      const std::size_t count = core::restore(service_.own_link(), path_of(*number),
                                              {.threads = core::unshared_threads()})
                                    .size();
      spdlog::info("restored {} object(s) from {}", count, describe_age(*number));
      std::for_each(numbers.begin(), number, [&](std::uint64_t damaged) {
        fs::rename(path_of(damaged),
                   path_of(damaged).string() + ".damaged-" + core::random_token());
      });
      return;
    } catch (const core::Error& error) {
      if (error.status() != MVD_BAD_FILE || *number == numbers.back()) throw;
      spdlog::warn("{}; going back to an older checkpoint", error.what());
    }
  }
}

}  // namespace mvd::daemon
