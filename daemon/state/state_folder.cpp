#include "state/state_folder.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <charconv>

#include "base/resources.h"
#include "base/scope_exit.h"
#include "base/text.h"
#include "io/checkpoint/checkpoint.h"
#include "io/file.h"
#include "recovery/records.h"

namespace mvd::daemon {

namespace fs = std::filesystem;

namespace {

constexpr const char* kFollowersMark = ".follower";
constexpr const char* kCommonMark = "common";  // in a checkpoint that all the daemons have
constexpr std::chrono::minutes kUsualPause{1};
// So that a large model is not being saved most of the time.
constexpr int kPauseInSaves = 10;

bool is_for_want_of_room(const core::Error& error) {
  return std::ranges::any_of(std::array{ENOSPC, EDQUOT}, [&](int number) {
    return std::string_view(error.what()).ends_with(std::generic_category().message(number));
  });
}

void make_mark(const fs::path& mark) {
  const core::Descriptor made(core::checked(
      open(mark.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666), "create " + mark.string()));
  core::sync_folder_of(mark);
}

std::vector<core::Checkpointed> shards_if(const Service& service, const auto& holds_for_any) {
  std::vector<core::Checkpointed> shards;
  bool holds = false;
  for (const auto& [object, job] : service.objects()) {
    if (!object->is_one_of_shards()) continue;
    shards.push_back({object->name(), job ? job->id : ""});
    holds = holds || holds_for_any(*object);
  }
  return holds ? shards : std::vector<core::Checkpointed>();
}

// Those in which a stopped worker holds a lock. To wait for them would keep the rest unsaved.
struct HeldTables {
  std::vector<core::Checkpointed> tables;
  std::string cause;
};

HeldTables find_held_tables(Service& service) {
  constexpr double kLongestHold = 5;
  core::Caller caller = service.own_caller();
  caller.limit.seconds = std::min(caller.limit.seconds, kLongestHold);
  HeldTables held;
  for (const auto& [object, job] : service.objects()) {
    try {
      if (object->shard() != nullptr) object->shard()->await_writers(caller);
    } catch (const core::Error& error) {
      held.tables.push_back({object->name(), job ? job->id : ""});
      held.cause = error.what();
    }
  }
  return held;
}

}  // namespace

StateFolder::StateFolder(Service& service, Policy policy)
    : service_(service), policy_(std::move(policy)) {
  claim();
  resume();
  publish_status("");
  start_saver();
  service.set_saver(std::bind_front(&StateFolder::answer, this));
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

std::uint64_t StateFolder::fingerprint() const {
  std::vector<std::uint64_t> words;
  for (const auto& [object, job] : service_.objects()) {
    const auto [table, is_sealed] = object->lineage();
    words.insert(words.end(), {object->serial(), object->fingerprint(), is_sealed ? table : 0});
  }
  return XXH3_64bits(words.data(), words.size() * sizeof words[0]);
}

// False if only the last is left.
bool StateFolder::drop_oldest() const {
  const std::vector<std::uint64_t> numbers = numbers_newest_first();
  if (numbers.size() < 2) return false;
  spdlog::warn("removing {} to make room", path_of(numbers.back()).string());
  remove(numbers.back());
  return numbers_newest_first().size() < numbers.size();
}

void StateFolder::remove(std::uint64_t number) const {
  fs::remove(path_of(number) / kCommonMark);
  core::remove_checkpoint(path_of(number));
}

// The newest that all the daemons have is what they can go back to.
void StateFolder::drop_surplus() const {
  const std::vector<std::uint64_t> numbers = numbers_newest_first();
  const auto common = std::ranges::find_if(
      numbers, [&](std::uint64_t number) { return fs::exists(path_of(number) / kCommonMark); });
  const bool has_shards = !shards_if(service_, [](const Object& /*any*/) { return true; }).empty();
  for (std::size_t i = policy_.kept; i < numbers.size(); ++i) {
    if (!has_shards || common == numbers.end() || numbers[i] != *common) remove(numbers[i]);
  }
}

std::uint64_t StateFolder::free_number() const {
  if (!fs::exists(policy_.folder)) return 1;
  const std::vector<std::uint64_t> numbers = numbers_newest_first();
  return numbers.empty() ? 1 : numbers.front() + 1;
}

void StateFolder::write_checkpoint(std::uint64_t number, core::CheckpointOptions options,
                                   const std::stop_token& stop) {
  const std::vector<std::uint64_t> before = numbers_newest_first();
  options.is_daemons_own = true;
  options.earlier_folder = path_of(before.empty() ? 0 : before.front());
  options.progress = [&](double /*done*/) {
    if (stop.stop_requested()) core::fail(MVD_CANCELLED, "the daemon is stopping");
  };
  options.threads = core::unshared_threads();
  const std::size_t count = core::checkpoint(service_.own_link(), path_of(number), options).size();
  spdlog::info("saved {} object(s) in {}{}", count, path_of(number).string(),
               options.common != nullptr ? ", together with the other daemons" : "");
}

void StateFolder::save(std::uint64_t number, const core::CommonSave* common,
                       const std::stop_token& stop) {
  claim();
  const std::vector<std::uint64_t> before = numbers_newest_first();
  if (!before.empty() && before.front() >= number)
    core::fail(MVD_CONFLICT, "{} is there already", path_of(before.front()).string());
  begun_ = number;
  const core::ScopeExit end([&] {
    begun_ = 0;
    std::error_code has_a_checkpoint;
    fs::remove(path_of(number), has_a_checkpoint);
  });
  // The next will be about as large as the last, and better not written twice.
  const std::uint64_t bytes =
      before.empty() ? 0 : fs::file_size(path_of(before.front()) / core::kCheckpointFile);
  const auto is_short = [&] {
    const fs::space_info disk = fs::space(policy_.folder);
    return disk.capacity > 0 && disk.available < bytes;
  };
  while (is_short() && drop_oldest()) {
  }
  HeldTables held = find_held_tables(service_);
  if (common != nullptr && !held.tables.empty()) core::fail(MVD_TIMEOUT, "{}", held.cause);
  // Calls may be waiting for a held row, or at the last save for a daemon that answers no more.
  core::CheckpointOptions options{.common = common,
                                  .awaits_calls = held.tables.empty() && stop.stop_possible()};
  // All of them or none, so that they stay of one age.
  const std::vector<core::Checkpointed> left_out = shards_if(service_, [&](const Object& shard) {
    const bool is_held =
        std::ranges::count(held.tables, shard.name(), &core::Checkpointed::name) > 0;
    return common == nullptr && !is_followers_ && (is_held || !shard.lineage().is_sealed);
  });
  if (held.tables.empty()) held.cause = "shards that are in use are saved by all daemons together";
  for (const core::Checkpointed& shard : left_out) {
    if (std::ranges::count(held.tables, shard) == 0) held.tables.push_back(shard);
  }
  options.unreadable = held.tables;
  record(number, true);
  for (bool is_written = false; !is_written;) {
    try {
      write_checkpoint(number, options, stop);
      is_written = true;
    } catch (const core::Error& error) {
      if (!is_for_want_of_room(error) || !drop_oldest() || common != nullptr) throw;
    }
  }
  if (common != nullptr && common->agree(1)) make_mark(path_of(number) / kCommonMark);
  drop_surplus();
  if (held.tables.empty()) return;
  core::fail(MVD_TIMEOUT,
             "{} has the other objects, and {} table(s) only as they were last saved: {}",
             path_of(number).string(), held.tables.size(), held.cause);
}

std::optional<std::uint64_t> StateFolder::fingerprint_to_save() {
  if (!is_followers_) service_.seal_idle_shards();
  return policy_.period ? std::nullopt : std::optional(fingerprint());
}

bool StateFolder::differs_from_saved(const std::optional<std::uint64_t>& fingerprint) {
  const std::lock_guard lock(mutex_);
  return !fingerprint || fingerprint != saved_fingerprint_;
}

bool StateFolder::save_together(bool is_due, const std::stop_token& stop) {
  if (const std::optional<control::SaveTogether> summons = ballot_.take_summons()) {
    const std::uint64_t cut = summons->cut;
    const core::CommonSave common{
        cut, [&](std::uint64_t vote) { return ballot_.agree(cut, vote, stop); }};
    try {
      save(summons->number, &common, stop);
    } catch (const std::exception& error) {
      ballot_.fail(cut, error.what());
      throw;
    }
    return true;
  }
  const auto lead = is_followers_ ? nullptr : Lead::muster(service_, fellows_, stop);
  if (lead && (is_due || lead->has_changes())) {
    const std::uint64_t number = std::max(free_number(), lead->free_number());
    const core::CommonSave common = lead->begin(number);
    save(number, &common, stop);
  }
  return lead != nullptr;
}

void StateFolder::take_turn(bool is_due, const std::stop_token& stop) {
  const std::optional<std::uint64_t> now = fingerprint_to_save();
  is_due = is_due || differs_from_saved(now);
  std::string obstacle;
  try {
    is_due = !save_together(is_due, stop) && is_due;
  } catch (const core::Error& error) {
    if (stop.stop_requested()) throw;
    obstacle = std::string("; to save together failed: ") + error.what();
  }
  try {
    if (is_due) save(free_number(), nullptr, stop);
  } catch (const core::Error& error) {
    core::fail(error.status(), "{}{}", error.what(), obstacle);
  }
  const std::lock_guard lock(mutex_);
  saved_fingerprint_ = now;
}

core::Json StateFolder::answer(const control::SaveTogether& step, const std::string& leader) {
  const bool is_muster = step.step == control::SaveTogether::kMuster;
  const bool has_changed = is_muster && differs_from_saved(fingerprint_to_save());
  core::Json reply = is_muster ? core::Json{{"changed", has_changed},
                                            {"free", std::max(free_number(), begun_ + 1)}}
                               : ballot_.answer(step, leader);
  const std::lock_guard lock(mutex_);
  // With changes, its own turn must come if the first daemon does not get to begin.
  was_mustered_ = was_mustered_ || (is_muster && !has_changed);
  wanted_.notify_all();
  return reply;
}

void StateFolder::save_by_the_period(const std::stop_token& stop) {
  using Seconds = std::chrono::duration<double>;
  const auto is_later = [](const Object& shard) { return shard.shard()->spec().share.shard > 0; };
  for (Seconds took{};;) {
    Seconds pause = policy_.period.value_or(std::max<Seconds>(kUsualPause, kPauseInSaves * took));
    // So that the first daemon's turn comes before.
    if (!is_followers_ && !shards_if(service_, is_later).empty()) pause = 2 * pause + Seconds(1);
    std::unique_lock lock(mutex_);
    const auto is_called = [&] { return is_save_wanted_ || ballot_.has_summons(); };
    wanted_.wait_for(lock, stop, pause, [&] { return is_called() || was_mustered_; });
    if (std::exchange(was_mustered_, false) && !is_called()) continue;
    const bool is_due = std::exchange(is_save_wanted_, false);
    lock.unlock();
    if (stop.stop_requested()) return;
    const auto start = std::chrono::steady_clock::now();
    try {
      take_turn(is_due, stop);
      publish_status("");
    } catch (const std::exception& error) {
      if (stop.stop_requested()) return;
      spdlog::error("cannot save a checkpoint, and will try again: {}", error.what());
      publish_status(error.what());
      lock.lock();
      saved_fingerprint_.reset();
    }
    took = std::chrono::steady_clock::now() - start;
  }
}

void StateFolder::start_saver() {
  saver_ = std::jthread([this](const std::stop_token& stop) { save_by_the_period(stop); });
}

void StateFolder::save_soon() {
  const std::lock_guard lock(mutex_);
  is_save_wanted_ = true;
  wanted_.notify_all();
}

void StateFolder::save_finally() {
  saver_ = {};
  std::function<void()> unseal;
  std::uint64_t number = 0;
  try {
    claim();  // a fault that shows here costs the workers nothing
    number = free_number();
    service_.set_stale(true);
    // With a held table the save will fail, and its writers go on.
    if (find_held_tables(service_).tables.empty()) unseal = service_.seal_all_shards();
    save(number, nullptr, {});
  } catch (const std::exception& error) {
    // It would pass for all that its shards ever held.
    if (unseal && fs::exists(path_of(number) / core::kCheckpointFile)) remove(number);
    if (unseal) unseal();
    service_.set_stale(false);
    publish_status(error.what());
    start_saver();
    throw;
  }
}

}  // namespace mvd::daemon
