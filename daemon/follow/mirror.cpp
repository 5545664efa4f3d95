#include "follow/mirror.h"

#include <algorithm>

#include "base/error.h"
#include "service/delta.h"

namespace mvd::daemon {
namespace {

using core::fail;

constexpr std::uint64_t kKeptBytes = 256 << 20;  // for the next reply

void check_followable(const core::Json& report) {
  if (!report.at("follows").is_null())
    fail(MVD_INVALID, "it is a follower itself; follow its source, {}",
         report.at("follows").get<std::string>());
  // We would keep it from ending.
  if (!report.at("job").is_null())
    fail(MVD_INVALID,
         "it is the daemon of one job; run that job on one that mvd serve has started");
}

}  // namespace

Mirror::Owners Mirror::list(const core::Cluster& source) {
  const core::Json report = source.ask(control::Report{.lost = true}, source.limit()).body;
  check_followable(report);
  Owners owners;
  for (const core::Json& object : report.at("objects")) {
    const std::string name = object.at("name");
    const std::string owner = object.at("job");
    if ((!owner.empty() && owner != policy_.job) || object.contains("unfinished") ||
        object.at("object") == core::kSnapshotObject ||
        (!policy_.names.empty() && !policy_.names.contains(name)))
      continue;
    if (object.value(core::Json::json_pointer("/facts/kind"), "") == "lost")
      fail(MVD_STALE, "it has lost '{}'; restore that there, or remove it", name);
    owners[name] = owner;
  }
  // Ours may be all that is left of the model.
  if (owners.empty() && report.at("instance") != trusted_instance_ &&
      service_.showcase().has_objects())
    fail(MVD_STALE, "it has started again, and has nothing to follow yet");
  trusted_instance_ = report.at("instance");
  return owners;
}

void Mirror::renew_entries(const Owners& owners) {
  const auto is_useless = [&](const Named& named) {
    const auto& [name, entry] = named;
    return !owners.contains(name) || owners.at(name) != entry.owner ||
           (entry.table && entry.table->is_spoilt());
  };
  if (std::erase_if(entries_, is_useless) > 0 || entries_.size() < owners.size())
    is_at_instant_ = false;
  for (const auto& [name, owner] : owners) entries_.try_emplace(name, Entry{owner});
}

std::vector<Mirror::Named*> Mirror::all_entries() {
  std::vector<Named*> all;
  all.reserve(entries_.size());
  for (Named& named : entries_) all.push_back(&named);
  return all;
}

void Mirror::copy_image(const core::Cluster& source, Named& named) {
  auto& [name, entry] = named;
  const std::string& kind = entry.state.kind;
  const core::Message lent = source.ask(control::OpenKept{name}, source.limit());
  const core::LentImage image(lent, source.limit());
  const auto copy = std::make_shared<const Object>(name, kind, lent.body.at("facts"),
                                                   image.bytes().size(), service_.allocator());
  const core::Mapping memory = copy->segment().map();
  std::ranges::copy(image.fetch(image.bytes()), memory.data());
  memory.at<core::ImageHeader>(0)->outdated = 0;
  entry.image = copy;
}

void Mirror::take(Named& named, const core::ObjectState& state, core::Changes::Blocks blocks) {
  Entry& entry = named.second;
  const std::uint64_t incarnation = state.cursor.incarnation;
  const bool is_other = incarnation != entry.state.cursor.incarnation;
  is_at_instant_ &= !is_other && blocks.empty();
  if (is_other) {
    entry = {entry.owner};
    if (state.kind == core::kTableObject) {
      entry.table = std::make_unique<Replica>(named.first, state, policy_.type,
                                              service_.allocator(), service_.own_caller());
    }
    entry.state.cursor.incarnation = incarnation;
  }
  if (entry.table) entry.table->take(blocks);
  entry.state = state;
}

core::ChangesReply Mirror::ask(const core::Cluster& source, Aim aim,
                               std::span<Named* const> entries) {
  constexpr std::uint64_t kStreamedBytes = 32 << 20;
  control::Changes request{.aim = aim,
                           .most_bytes = aim == Aim::kPass ? kStreamedBytes : room_,
                           .lease = lease_,
                           .type = policy_.type,
                           .follows = true};
  std::uint64_t bytes = 0;
  for (const Named* const named : entries) {
    const auto& [name, entry] = *named;
    request.objects.push_back({name, entry.owner, entry.state.cursor});
    bytes += entry.state.kind.empty() ? core::kBytesIfUnknown : entry.state.bytes;
  }
  const core::Changes changes(source.home(), request, source.limit(), bytes, received_);
  burden_.paused += Seconds(changes.paused);
  if (aim == Aim::kInstant)
    lease_ = changes.is_done ? control::Changes::kUsualLease : changes.lease;
  if (aim == Aim::kInstant) last_bytes_ = changes.is_done ? changes.bytes() : 0;
  if (!changes.obstacle.empty()) fail(MVD_TIMEOUT, "it {}", changes.obstacle);
  // Short of the instant, nothing says which of two rows with one key was read later.
  if (aim == Aim::kInstant && !changes.is_done) return changes;
  for (std::size_t i = 0; i < entries.size(); ++i)
    take(*entries[i], changes.objects[i], changes.blocks_of(i));
  return changes;
}

std::uint64_t Mirror::survey(const core::Cluster& source) {
  const Clock::time_point start = Clock::now();
  ask(source, Aim::kSurvey, all_entries());
  burden_.surveying += Clock::now() - start;
  std::uint64_t pending = 0;
  for (const auto& [name, entry] : entries_) pending += entry.state.pending;
  return pending;
}

void Mirror::stream(const core::Cluster& source) {
  for (Named* const named : all_entries()) {
    if (named->second.state.pending == 0) continue;
    while (!ask(source, Aim::kPass, {&named, 1}).is_done) {
    }
  }
}

void Mirror::show(Clock::time_point time) {
  std::vector<ObjectPtr> objects;
  std::set<ObjectPtr> spared;
  for (const auto& [name, entry] : entries_) {
    if (entry.table) {
      objects.push_back(entry.table->finish(entry.state));
      spared.insert(entry.table->shown());
    } else if (entry.image) {
      objects.push_back(entry.image);
    }
  }
  service_.show(objects, spared, time);
  for (const auto& [name, entry] : entries_) {
    if (entry.table) entry.table->note_shown();
  }
  is_at_instant_ = true;
}

bool Mirror::advance(const core::Cluster& source) {
  Clock::time_point time = Clock::now();
  renew_entries(list(source));
  std::uint64_t pending = survey(source);
  if (pending == 0 && is_at_instant_) {
    show(time);
    return true;
  }
  // In pieces while that gains on the writers, so that the source has little to hold.
  for (std::uint64_t before = UINT64_MAX;
       pending > std::max(kLeastRoom / 2, last_bytes_) && pending < before / 4 * 3;) {
    stream(source);
    time = Clock::now();
    before = std::exchange(pending, survey(source));
  }
  bool has_hogwild = false;  // whose changes are those that the survey found
  for (const auto& [name, entry] : entries_) {
    if (entry.table && entry.state.pending > 0) entry.table->prepare();
    has_hogwild |= entry.table && entry.state.spec.at("locking") == MVD_HOGWILD;
  }
  if (!has_hogwild) time = Clock::now();
  room_ = std::max(room_, std::min(4 * pending, Delta::kMostBytes));  // more changes meanwhile
  const core::ChangesReply instant = ask(source, Aim::kInstant, all_entries());
  if (received_.size() > kKeptBytes) received_ = {};
  room_ = std::clamp(2 * (instant.is_done ? last_bytes_ : room_), kLeastRoom, Delta::kMostBytes);
  if (!instant.is_done || !instant.is_current) return false;
  for (Named& named : entries_) {
    const Entry& entry = named.second;
    if (!entry.table && !entry.image && !entry.state.kind.empty()) copy_image(source, named);
  }
  // One that has come since we last looked may have been there at the instant.
  for (const auto& [name, owner] : list(source)) {
    if (!entries_.contains(name) || entries_.at(name).owner != owner) return false;
  }
  show(time);
  return true;
}

}  // namespace mvd::daemon
