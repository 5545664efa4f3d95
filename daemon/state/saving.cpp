// When and how a state folder saves, alone or with the other daemons of its shards.
#include <spdlog/spdlog.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

#include "base/resources.h"
#include "base/scope_exit.h"
#include "state/state_folder.h"

namespace mvd::daemon {

namespace fs = std::filesystem;

namespace {

constexpr const char* kCommonMark = "common";  // in a checkpoint that all the daemons have
constexpr std::chrono::minutes kUsualPause{1};
// So that a large model is not being saved most of the time.
constexpr int kPauseInSaves = 10;

bool is_for_want_of_room(const core::Error& error) {
  return std::ranges::any_of(std::array{ENOSPC, EDQUOT}, [&](int number) {
    return std::string_view(error.what()).ends_with(std::generic_category().message(number));
  });
}

std::vector<Service::Listed> shards_of(const Service& service) {
  std::vector<Service::Listed> shards = service.objects();
  std::erase_if(shards, [](const auto& each) { return !each.object->is_one_of_shards(); });
  return shards;
}

}  // namespace

StateFolder::HeldTables StateFolder::find_held_tables() const {
  constexpr double kLongestHold = 5;
  core::Caller caller = service_.own_caller();
  caller.limit.seconds = std::min(caller.limit.seconds, kLongestHold);
  HeldTables held;
  for (const auto& [object, job] : service_.objects()) {
    try {
      if (object->shard() != nullptr) object->shard()->await_writers(caller);
    } catch (const core::Error& error) {
      held.tables.push_back({object->name(), job ? job->id : ""});
      held.cause = error.what();
    }
  }
  return held;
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
  const bool has_shards = !shards_of(service_).empty();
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
  options.is_daemons_own = true;
  options.progress = [&](double /*done*/) {
    if (stop.stop_requested()) core::fail(MVD_CANCELLED, "the daemon is stopping");
  };
  options.threads = core::unshared_threads();
  const std::size_t count = core::checkpoint(service_.own_link(), path_of(number), options).size();
  spdlog::info("saved {} object(s) in {}{}", count, path_of(number).string(),
               options.common != nullptr ? ", together with the other daemons" : "");
}

void StateFolder::save(std::uint64_t number, HeldTables held, const core::CommonSave* common,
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
  if (common != nullptr && !held.tables.empty()) core::fail(MVD_TIMEOUT, "{}", held.cause);
  // Calls may be waiting for a held row, or at the last save for a daemon that answers no more.
  core::CheckpointOptions options{.common = common,
                                  .awaits_calls = held.tables.empty() && stop.stop_possible()};
  options.earlier_folder = path_of(before.empty() ? 0 : before.front());
  const auto cannot_be_saved_alone = [&](const Service::Listed& shard) {
    return std::ranges::count(held.tables, shard.object->name(), &core::Checkpointed::name) > 0 ||
           !shard.object->lineage().is_sealed;
  };
  // All of them or none, so that they stay of one age.
  if (const std::vector<Service::Listed> shards = shards_of(service_);
      common == nullptr && !is_followers_ && std::ranges::any_of(shards, cannot_be_saved_alone)) {
    if (held.tables.empty())
      held.cause = "shards that are in use are saved by all daemons together";
    for (const auto& [object, job] : shards) {
      const core::Checkpointed shard{object->name(), job ? job->id : ""};
      if (std::ranges::count(held.tables, shard) == 0) held.tables.push_back(shard);
    }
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
        {std::to_string(cut), [&](std::uint64_t vote) { return ballot_.agree(cut, vote, stop); }},
        cut};
    try {
      save(summons->number, find_held_tables(), &common, stop);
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
    save(number, find_held_tables(), &common, stop);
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
    if (is_due) save(free_number(), find_held_tables(), nullptr, stop);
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
  const auto is_later = [](const auto& each) {
    return each.object->shard()->spec().share.shard > 0;
  };
  for (Seconds took{};;) {
    Seconds pause = policy_.period.value_or(std::max<Seconds>(kUsualPause, kPauseInSaves * took));
    // So that the first daemon's turn comes before.
    if (!is_followers_ && std::ranges::any_of(shards_of(service_), is_later))
      pause = 2 * pause + Seconds(1);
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
    const HeldTables held = find_held_tables();
    if (held.tables.empty()) unseal = service_.seal_all_shards();
    save(number, held, nullptr, {});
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
