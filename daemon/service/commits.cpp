#include "service/commits.h"

#include <algorithm>

#include "base/error.h"
#include "base/limits.h"
#include "recovery/records.h"

namespace mvd::daemon {
namespace {

// After this, a rival may abort a commit. Its client, if it lives, tries again and gets twice as
// long.
constexpr std::chrono::milliseconds kTimeToCommit{250};
constexpr std::uint32_t kMostDoublings = 6;

std::vector<Renaming> renamings_of(const core::Json& staged) { return staged.at("renamings"); }

// Empty unless it brings a draft to a job.
std::string pending_key(const Renaming& renaming) {
  if (renaming.draft == 0 || renaming.owner.empty()) return "";
  return record::of_run(record::kPending, renaming.owner) + renaming.name;
}

// Sets or erases a staged commit's records.
core::Json records_of(const std::string& first, std::span<const Renaming> renamings,
                      const core::Json& staged) {
  core::Json change = change_of(record::kStaged + first, staged);
  for (const Renaming& renaming : renamings) {
    if (const std::string key = pending_key(renaming); !key.empty())
      change[key] = staged.is_null() ? core::Json() : core::Json(true);
  }
  return change;
}

bool have_a_name_in_common(std::span<const Renaming> some, std::span<const Renaming> others) {
  return std::ranges::find_first_of(some, others, {}, &Renaming::name, &Renaming::name) !=
         some.end();
}

}  // namespace

std::vector<std::uint64_t> drafts_among(std::span<const Renaming> renamings) {
  std::vector<std::uint64_t> serials;
  for (const Renaming& renaming : renamings) {
    if (renaming.draft != 0) serials.push_back(renaming.draft);
  }
  return serials;
}

// A draft that was lost leaves its table without a shard, as if it had been lost a moment later.
void Commits::adopt() {
  core::Json records = journal_.starting_with(record::kStaged);
  for (const auto& [first, staged] : records.items()) {
    std::vector<Renaming> renamings = renamings_of(staged);
    for (Renaming& renaming : renamings) {
      if (drafts_.find_if_any(renaming.draft)) continue;
      if (const std::string key = pending_key(renaming); !key.empty())
        journal_.note(change_of(key, nullptr));
      renaming.draft = 0;
    }
    drafts_.set_staged(drafts_among(renamings), true);
    staged["renamings"] = renamings;
    journal_.note(change_of(record::kStaged + first, staged));
  }
}

core::Json Commits::describe() const {
  core::Json staged = journal_.starting_with(record::kStaged);
  for (core::Json& each : staged) each = core::Json(each.at("commit"));
  return {{"memory", journal_.find(record::kDaemon).at("memory")}, {"staged", std::move(staged)}};
}

void Commits::take_part(const core::control::Stake& stake,
                        const std::function<std::vector<Renaming>()>& plan,
                        const std::function<core::Json(core::Json)>& with_receipt) {
  const auto& [commit, shard, daemons] = stake;
  if (shard >= daemons.size() || daemons.size() > core::kMaxShards ||
      journal_.find(record::kDaemon).at("memory") != daemons[shard])
    core::fail(MVD_STALE, "the commit is for another daemon's memory");
  const std::lock_guard lock(mutex_);
  if (shard == 0) {
    const auto open = std::ranges::find(open_, commit, &Begun::commit);
    if (open == open_.end()) core::fail(MVD_CONFLICT, "the commit has been aborted");
    open_.erase(open);
    core::Json change = core::Json::object();
    for (const std::string& later : std::span(daemons).subspan(1))
      change[record::kCommitted + later] = commit;
    const std::vector<Renaming> renamings = plan();
    return rename_(renamings, with_receipt(std::move(change)), false);
  }
  if (journal_.has(record::kStaged + daemons.front()))
    core::fail(MVD_CONFLICT, "another commit is staged");
  std::vector<Renaming> renamings = plan();
  for (Renaming& renaming : renamings) renaming.is_forced = true;
  const std::vector<std::uint64_t> serials = drafts_among(renamings);
  drafts_.set_staged(serials, true);
  // Even with no room in the journal, since a removal must work then.
  const core::Json change = with_receipt(
      records_of(daemons.front(), renamings, {{"commit", commit}, {"renamings", renamings}}));
  try {
    serials.empty() ? journal_.note(change) : journal_.commit(change);
  } catch (const core::Error&) {
    drafts_.set_staged(serials, false);
    throw;
  }
}

void Commits::begin(const core::control::Begin& asked) {
  const std::lock_guard lock(mutex_);
  if (open_.size() == core::kMaxOpenRequests) open_.pop_front();
  open_.push_back(
      {asked.commit, Clock::now() + kTimeToCommit * (1 << std::min(asked.aborts, kMostDoublings))});
}

std::optional<bool> Commits::decide(const core::control::Decide& asked) {
  const std::lock_guard lock(mutex_);
  const auto open = std::ranges::find(open_, asked.commit, &Begun::commit);
  if (open == open_.end()) return journal_.find(record::kCommitted + asked.daemon) == asked.commit;
  if (!asked.gives_up && Clock::now() < open->safe_until) return std::nullopt;
  open_.erase(open);
  return false;
}

void Commits::unstage(const std::string& first, std::span<const Renaming> renamings) {
  journal_.note(records_of(first, renamings, nullptr));
  drafts_.set_staged(drafts_among(renamings), false);
}

void Commits::resolve(const std::string& commit, bool is_committed) {
  const std::lock_guard lock(mutex_);
  const core::Json records = journal_.starting_with(record::kStaged);
  for (const auto& [first, staged] : records.items()) {
    if (staged.at("commit") != commit) continue;
    const std::vector<Renaming> renamings = renamings_of(staged);
    if (!is_committed) return unstage(first, renamings);
    std::vector<Renaming> due;
    std::vector<Renaming> late;
    for (const Renaming& renaming : renamings) {
      const std::string key = pending_key(renaming);
      (key.empty() || journal_.has(key) ? due : late).push_back(renaming);
    }
    rename_(due, records_of(first, renamings, nullptr), true);
    drafts_.set_staged(drafts_among(late), false);
    // Those of a first daemon that has lost its memory would never be decided.
    for (const auto& [other, rival] : records.items()) {
      if (other != first && have_a_name_in_common(renamings_of(rival), renamings))
        unstage(other, renamings_of(rival));
    }
    return;
  }
}

}  // namespace mvd::daemon
