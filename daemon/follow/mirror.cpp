#include "follow/mirror.h"

#include <algorithm>

#include "base/error.h"
#include "cluster/cut.h"
#include "protocol/spec_json.h"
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

void check_obstacle(const core::Changes& changes) {
  if (!changes.obstacle.empty()) fail(MVD_TIMEOUT, "it {}", changes.obstacle);
}

}  // namespace

Mirror::Owners Mirror::list(const core::Cluster& source) {
  const core::Json report = source.ask(control::Report{.lost = true}, source.limit()).body;
  check_followable(report);
  Owners owners;
  for (const core::Json& object : report.at("objects")) {
    const std::string name = object.at("name");
    const std::string owner = object.at("job");
    if ((!owner.empty() && owner != policy_.job) || object.at("object") == core::kSnapshotObject ||
        (!policy_.names.empty() && !policy_.names.contains(name)))
      continue;
    if (object.value(core::Json::json_pointer("/facts/kind"), "") == "lost")
      fail(MVD_STALE, "it has lost '{}'; restore that there, or remove it", name);
    if (object.contains("missing_shards"))
      fail(MVD_STALE, "its table '{}' lacks a shard; restore that there, or remove it", name);
    if (source.peers().size() > 1 && object.contains("spec"))
      core::check_share(name, core::spec_from_json(name, object.at("spec")), 0,
                        static_cast<std::uint32_t>(source.peers().size()));
    owners[name] = owner;
  }
  // Ours may be all that is left of the model.
  if (owners.empty() && report.at("instance") != trusted_instance_ &&
      service_.showcase().has_objects())
    fail(MVD_STALE, "it has started again, and has nothing to follow yet");
  trusted_instance_ = report.at("instance");
  return owners;
}

void Mirror::renew_entries(const Owners& owners, std::size_t daemons) {
  const auto is_useless = [&](const Named& named) {
    const auto& [name, entry] = named;
    return !owners.contains(name) || owners.at(name) != entry.owner ||
           (entry.table && entry.table->is_spoilt());
  };
  if (std::erase_if(entries_, is_useless) > 0 || entries_.size() < owners.size())
    is_at_instant_ = false;
  for (const auto& [name, owner] : owners)
    entries_.try_emplace(name, Entry{owner, std::vector<core::ObjectState>(daemons)});
}

std::vector<Mirror::Named*> Mirror::all_entries() {
  std::vector<Named*> all;
  all.reserve(entries_.size());
  for (Named& named : entries_) all.push_back(&named);
  return all;
}

void Mirror::copy_image(const core::Cluster& source, Named& named) {
  auto& [name, entry] = named;
  const std::string& kind = entry.kind();
  const core::Message lent = source.ask(control::OpenKept{name}, source.limit());
  const core::LentImage image(lent, source.limit());
  const auto copy = std::make_shared<const Object>(name, kind, lent.body.at("facts"),
                                                   image.bytes().size(), service_.allocator());
  const core::Mapping memory = copy->segment().map();
  std::ranges::copy(image.fetch(image.bytes()), memory.data());
  memory.at<core::ImageHeader>(0)->outdated = 0;
  entry.image = copy;
}

std::uint64_t Mirror::Entry::pending() const {
  std::uint64_t bytes = 0;
  for (const core::ObjectState& shard : shards) bytes += shard.pending;
  return bytes;
}

control::Changes Mirror::request_for(std::size_t daemon, Aim aim,
                                     std::span<Named* const> entries) const {
  constexpr std::uint64_t kStreamedBytes = 32 << 20;
  control::Changes request{.aim = aim,
                           .most_bytes = aim == Aim::kPass ? kStreamedBytes : room_,
                           .lease = lease_,
                           .type = policy_.type,
                           .follows = true};
  for (const Named* const named : entries) {
    const auto& [name, entry] = *named;
    request.objects.push_back({name, entry.owner, entry.shards[daemon].cursor});
  }
  return request;
}

std::uint64_t Mirror::bytes_to_go_through() const {
  std::uint64_t bytes = 0;
  for (const auto& [name, entry] : entries_)
    bytes += entry.kind().empty() ? core::kBytesIfUnknown : entry.shards.front().bytes;
  return bytes;
}

bool Mirror::meet(Named& named, std::span<const core::ObjectState> states) {
  auto& [name, entry] = named;
  const bool is_table = states.front().kind == core::kTableObject;
  const core::Json::json_pointer id("/share/table");
  bool is_other = false;
  bool is_from_the_start = true;
  for (std::size_t daemon = 0; daemon < (is_table ? states.size() : 1); ++daemon) {
    const core::Json& spec = states[daemon].spec;
    if (daemon > 0 &&
        !(spec.contains(id) && spec[id] == states.front().spec.value(id, core::Json())))
      return false;
    const control::Cursor& had = entry.shards[daemon].cursor;
    const bool is_same = had.incarnation == states[daemon].cursor.incarnation;
    is_other |= !is_same;
    is_from_the_start &= !is_same || (had.seen == 0 && had.position == 0);
  }
  if (!is_other) return true;
  is_at_instant_ = false;
  entry = {entry.owner, std::vector<core::ObjectState>(states.size())};
  if (is_table) {
    entry.table = std::make_unique<Replica>(name, states, policy_.type, service_.allocator(),
                                            service_.own_caller());
  }
  for (std::size_t daemon = 0; daemon < states.size(); ++daemon)
    entry.shards[daemon].cursor.incarnation = states[daemon].cursor.incarnation;
  return is_from_the_start;
}

bool Mirror::take(std::span<core::Changes> all, const core::Cluster& source) {
  const std::vector<Named*> entries = all_entries();
  std::vector<bool> takes;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    std::vector<core::ObjectState> states;
    for (const core::Changes& changes : all) states.push_back(changes.objects[i]);
    takes.push_back(meet(*entries[i], states));
  }
  for (std::size_t daemon = 0; daemon < all.size(); ++daemon) {
    core::Changes& changes = all[daemon];
    changes.fetch(received_, source.limit());
    for (std::size_t i = 0; i < entries.size(); ++i) {
      if (!takes[i]) continue;
      Entry& entry = entries[i]->second;
      is_at_instant_ &= changes.blocks_of(i).empty();
      if (entry.table) entry.table->take(daemon, changes.blocks_of(i));
      if (entry.table || daemon == 0) entry.shards[daemon] = changes.objects[i];
    }
  }
  const bool has_all = std::ranges::count(takes, false) == 0;
  is_at_instant_ &= has_all;
  return has_all;
}

std::uint64_t Mirror::survey(const core::Cluster& source) {
  const Clock::time_point start = Clock::now();
  std::vector<core::Changes> all;
  for (const core::Peer& daemon : source.peers()) {
    check_obstacle(all.emplace_back(daemon, request_for(all.size(), Aim::kSurvey, all_entries()),
                                    source.limit(), bytes_to_go_through()));
  }
  take(all, source);
  burden_.surveying += Clock::now() - start;
  std::uint64_t pending = 0;
  for (const auto& [name, entry] : entries_) pending += entry.pending();
  return pending;
}

// A table that has been replaced meanwhile is left to the next survey.
void Mirror::stream(const core::Cluster& source) {
  for (Named* const named : all_entries()) {
    Entry& entry = named->second;
    for (std::size_t daemon = 0; daemon < entry.shards.size(); ++daemon) {
      core::ObjectState& state = entry.shards[daemon];
      for (bool is_done = state.pending == 0; !is_done;) {
        core::Changes changes(source.peers()[daemon], request_for(daemon, Aim::kPass, {&named, 1}),
                              source.limit(), state.bytes);
        check_obstacle(changes);
        if (changes.objects[0].cursor.incarnation != state.cursor.incarnation) break;
        changes.fetch(received_, source.limit());
        is_at_instant_ = false;
        entry.table->take(daemon, changes.blocks_of(0));
        state = changes.objects[0];
        is_done = changes.is_done;
      }
    }
  }
}

bool Mirror::take_instant(const core::Cluster& source) {
  std::vector<control::Changes> requests;
  while (requests.size() < source.peers().size())
    requests.push_back(request_for(requests.size(), Aim::kInstant, all_entries()));
  core::Cut cut(source, std::move(requests), bytes_to_go_through());
  const bool is_done = std::ranges::all_of(cut.changes, &core::Changes::is_done);
  burden_.paused +=
      Seconds(std::ranges::max_element(cut.changes, {}, &core::Changes::paused)->paused);
  cuts_in_vain_ = cut.is_one_moment ? 0 : cuts_in_vain_ + 1;
  lease_ = cut.is_one_moment ? control::Changes::kUsualLease : cut.next_lease(cuts_in_vain_);
  last_bytes_ = 0;
  for (const core::Changes& changes : cut.changes) {
    check_obstacle(changes);
    if (is_done) last_bytes_ = std::max(last_bytes_, changes.bytes());
  }
  room_ = std::clamp(2 * (is_done ? last_bytes_ : room_), kLeastRoom, Delta::kMostBytes);
  // Short of the instant, nothing says which of two rows with one key was read later.
  const bool has_all = is_done && take(cut.changes, source);
  if (received_.size() > kKeptBytes) received_ = {};
  return has_all && cut.is_one_moment &&
         std::ranges::all_of(cut.changes, &core::Changes::is_current);
}

void Mirror::show(Clock::time_point time) {
  std::vector<ObjectPtr> objects;
  std::set<ObjectPtr> spared;
  for (const auto& [name, entry] : entries_) {
    if (entry.table) {
      objects.push_back(entry.table->finish(entry.shards));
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
  renew_entries(list(source), source.peers().size());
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
    if (entry.table && entry.pending() > 0) entry.table->prepare();
    has_hogwild |= entry.table && !entry.kind().empty() &&
                   entry.shards.front().spec.at("locking") == MVD_HOGWILD;
  }
  if (!has_hogwild) time = Clock::now();
  room_ = std::max(room_, std::min(4 * pending, Delta::kMostBytes));  // more changes meanwhile
  if (!take_instant(source)) return false;
  for (Named& named : entries_) {
    const Entry& entry = named.second;
    if (!entry.table && !entry.image && !entry.kind().empty()) copy_image(source, named);
  }
  // One that has come since we last looked may have been there at the instant.
  for (const auto& [name, owner] : list(source)) {
    if (!entries_.contains(name) || entries_.at(name).owner != owner) return false;
  }
  show(time);
  return true;
}

}  // namespace mvd::daemon
