#include "service/state_folder.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>

#include <algorithm>
#include <charconv>

#include "base/resources.h"
#include "base/text.h"
#include "checkpoint/checkpoint.h"

namespace mvd::daemon {

namespace fs = std::filesystem;

StateFolder::StateFolder(Service& service, Policy policy)
    : service_(service), policy_(std::move(policy)) {
  claim();
  restore_newest();
  start_saver();
}

// Also before each save, since the folder may have been removed or replaced.
void StateFolder::claim() {
  const std::string folder = policy_.folder;
  core::make_folders(folder);
  core::checked(access(folder.c_str(), W_OK), "write in " + folder);
  if (std::error_code gone;
      claim_ && fs::equivalent(folder, fmt::format("/proc/self/fd/{}", claim_.get()), gone))
    return;
  core::Descriptor opened(
      core::checked(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), "open " + folder));
  if (flock(opened.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    core::fail(MVD_CONFLICT, "another daemon keeps its state in {}", folder);
  claim_ = std::move(opened);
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
  if (numbers.empty()) refuse_misnamed_checkpoint();
  for (auto number = numbers.begin(); number != numbers.end(); ++number) {
    try {
      const std::size_t count = core::restore(service_.own_link(), path_of(*number),
                                              {.threads = core::unshared_threads()})
                                    .size();
      spdlog::info("restored {} object(s) from {}", count, path_of(*number).string());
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

void StateFolder::save(const std::stop_token& stop) {
  claim();
  const std::vector<std::uint64_t> numbers = numbers_newest_first();
  const fs::path next = path_of(numbers.empty() ? 1 : numbers.front() + 1);
  const auto go_on = [&](double /*done*/) {
    if (stop.stop_requested()) core::fail(MVD_CANCELLED, "the daemon is stopping");
  };
  const std::size_t count =
      core::checkpoint(
          service_.own_link(), next,
          {.is_daemons_own = true, .progress = go_on, .threads = core::unshared_threads()})
          .size();
  spdlog::info("saved {} object(s) in {}", count, next.string());
  for (std::size_t i = policy_.kept - 1; i < numbers.size(); ++i) {
    std::error_code stays;  // as does a folder in which the user has put something
    fs::remove(path_of(numbers[i]) / core::kCheckpointFile, stays);
    fs::remove(path_of(numbers[i]), stays);
  }
}

void StateFolder::save_by_the_period(const std::stop_token& stop) {
  std::mutex unshared;
  std::unique_lock lock(unshared);
  std::condition_variable_any stopping;
  while (!stopping.wait_for(lock, stop, *policy_.period, [&] { return stop.stop_requested(); })) {
    try {
      save(stop);
    } catch (const std::exception& error) {
      if (!stop.stop_requested())
        spdlog::error("cannot save a checkpoint, and will try again: {}", error.what());
    }
  }
}

void StateFolder::start_saver() {
  if (policy_.period)
    saver_ = std::jthread([this](const std::stop_token& stop) { save_by_the_period(stop); });
}

void StateFolder::save_finally() {
  saver_ = {};
  try {
    claim();  // a fault that shows here costs the workers nothing
    service_.set_stale(true);
    save({});
  } catch (const std::exception&) {
    service_.set_stale(false);
    start_saver();
    throw;
  }
}

}  // namespace mvd::daemon
