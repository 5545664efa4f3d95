#include "follow/replica.h"

#include <algorithm>

#include "base/error.h"
#include "ops/records.h"
#include "protocol/spec_json.h"
#include "service/narrowing.h"
#include "store/sharding.h"

namespace mvd::daemon {
namespace {

using namespace std::chrono_literals;

// For readers to let go of a copy, before another is made in its place.
constexpr auto kPatienceWithPins = 500ms;
// For a third copy that is not needed.
constexpr auto kIdleLife = 10s;

std::uint64_t keys_of(std::span<const core::ObjectState> shards) {
  std::uint64_t keys = 0;
  for (const core::ObjectState& shard : shards) keys += shard.keys;
  return keys;
}

core::Spec own_spec(const std::string& name, std::span<const core::ObjectState> shards,
                    std::optional<mvd_type> type) {
  core::Spec spec = core::spec_from_json(name, shards.front().spec);
  if (shards.size() > 1) {
    std::uint64_t room = 0;
    for (const core::ObjectState& shard : shards)
      room += core::spec_from_json(name, shard.spec).rows;
    spec = core::table_spec(spec);
    if (spec.kind == MVD_KIND_KEYED && !spec.grows() && !spec.evicts()) core::make_room(spec, room);
  }
  spec.lifetime = MVD_LIFETIME_DAEMON;
  spec.placement = {};  // the source's nodes are not ours
  spec.most_keys = spec.grows() ? keys_of(shards) : 0;
  return narrowed(spec, type).value_or(spec);
}

}  // namespace

// Pinned readers read on, and the others let go of its memory.
Replica::Copy::~Copy() {
  if (!is_shown) object->mark_removed();
}

Replica::Replica(const std::string& name, std::span<const core::ObjectState> shards,
                 std::optional<mvd_type> type, Allocator& allocator, const core::Caller& caller)
    : own_(name, own_spec(name, shards, type)), allocator_(allocator), caller_(caller) {
  core::check_initial_values(name, own_.spec());
  for (const core::ObjectState& shard : shards)
    sources_.push_back({{name, core::spec_from_json(name, shard.spec)}});
}

bool Replica::try_spare() {
  const auto spare = std::ranges::find_if(
      spares_, [&](const Copy& copy) { return !caller_.control->is_pinned(copy.writer->salt()); });
  if (spare == spares_.end()) return false;
  std::list<Copy> taken;  // and dropped, if it cannot catch up
  taken.splice(taken.end(), spares_, spare);
  spare->writer->tenure().since = core::Tenure::kNever;
  // A reader that sees any new byte must then see that.
  std::atomic_thread_fence(std::memory_order_release);
  spare->object->renew_incarnation();
  for (const auto& patch : std::exchange(spare->missed, {})) patch->apply(*spare->writer, caller_);
  spare->missed_bytes = 0;
  draft_.swap(taken);
  return true;
}

void Replica::make_draft() {
  core::Spec spec = own_.spec();
  const ObjectPtr twin = shown();
  if (twin && spec.grows()) spec.most_keys = twin->shard()->index()->rows().key_count();
  std::list<Copy> made;
  const Copy& copy = made.emplace_back(
      std::make_shared<const Object>(own_.name(), spec, allocator_, Object::kBlank, twin.get()),
      caller_);
  copy.writer->tenure().since = core::Tenure::kNever;
  if (twin) core::copy_records(*shown_.front().writer, *copy.writer, caller_);
  draft_.swap(made);
}

void Replica::prepare() {
  for (core::Wait wait(caller_.limit); draft_.empty() && !try_spare(); wait.back_off()) {
    if (spares_.empty() || Clock::now() > spares_.front().displaced_at + kPatienceWithPins)
      return make_draft();
  }
}

// Past this, a new copy takes less memory than the patches, and not much more time.
void Replica::note_missed(Copy& copy, const std::shared_ptr<const Patch>& patch) const {
  constexpr std::uint64_t kLittle = 64 << 20;
  const core::Layout& layout = copy.writer->layout();
  const std::uint64_t bytes = own_.is_keyed()
                                  ? copy.writer->index()->rows().used() * layout.bytes_per_row()
                                  : layout.body_bytes;
  copy.missed_bytes += patch->bytes();
  copy.is_left_behind =
      copy.missed_bytes > std::max(bytes, std::min(4 * bytes + core::kPartBytes, kLittle));
  copy.is_left_behind ? copy.missed.clear() : copy.missed.push_back(patch);
}

void Replica::take(std::size_t shard, core::Changes::Blocks blocks) {
  Source& source = sources_[shard];
  while (!blocks.empty()) {
    // So many as stay in the cache while they are written.
    const auto patch =
        std::make_shared<Patch>(source.shard, own_, core::take_blocks(blocks, core::kPartBytes));
    prepare();
    const core::Shard& draft = *draft_.front().writer;
    is_spoilt_ = has_news_ = true;
    if (own_.is_keyed()) patch->find_erasures(source.rows, draft);
    patch->apply(draft, caller_);
    for (Copy& copy : shown_) note_missed(copy, patch);
    for (Copy& copy : spares_) note_missed(copy, patch);
    is_spoilt_ = false;
    spares_.remove_if([](const Copy& copy) { return copy.is_left_behind; });
  }
}

ObjectPtr Replica::finish(std::span<const core::ObjectState> shards) {
  if (has_news_) prepare();
  const Copy& draft = has_news_ ? draft_.front() : shown_.front();
  // A copy of one shard must go with those of the other followers.
  if (draft.object->is_one_of_shards())
    draft.object->set_lineage({shards.front().spec.at("share").at("table")});
  if (!has_news_) return draft.object;
  // It takes locks, which readers would be left to wait for if this process died.
  draft.object->finish_reserving();
  if (!own_.is_keyed()) return draft.object;
  for (const core::ObjectState& shard : shards)
    draft.writer->add_history({.signs = shard.history.signs});
  const std::uint64_t wanted = keys_of(shards);
  if (const std::uint64_t keys = draft.writer->index()->rows().key_count(); keys != wanted) {
    is_spoilt_ = true;
    core::fail(MVD_NO_MEMORY, "table '{}' has {} keys, and its copy could keep {}", own_.name(),
               wanted, keys);
  }
  return draft.object;
}

void Replica::note_shown() {
  const Clock::time_point now = Clock::now();
  if (std::exchange(has_news_, false)) {
    for (Copy& copy : shown_) {
      copy.is_shown = false;
      copy.displaced_at = now;
    }
    spares_.splice(spares_.begin(), shown_);
    shown_.swap(draft_);
    shown_.front().is_shown = true;
  }
  spares_.remove_if([](const Copy& copy) { return copy.is_left_behind; });
  while (spares_.size() > 1 && now > spares_.back().displaced_at + kIdleLife) spares_.pop_back();
}

}  // namespace mvd::daemon
