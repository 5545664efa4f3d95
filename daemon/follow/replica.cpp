#include "follow/replica.h"

#include <algorithm>

#include "base/error.h"
#include "ops/records.h"
#include "protocol/spec_json.h"
#include "service/narrowing.h"

namespace mvd::daemon {
namespace {

using namespace std::chrono_literals;

// For readers to let go of a copy, before another is made in its place.
constexpr auto kPatienceWithPins = 500ms;
// For a third copy that is not needed.
constexpr auto kIdleLife = 10s;

core::Spec own_spec(core::Spec spec, std::uint64_t keys, std::optional<mvd_type> type) {
  spec.lifetime = MVD_LIFETIME_DAEMON;
  spec.placement = {};  // the source's nodes are not ours
  spec.most_keys = spec.grows() ? keys : 0;
  return narrowed(spec, type).value_or(spec);
}

// So many of the first as stay in the cache while they are converted and written.
core::Changes::Blocks take_some(core::Changes::Blocks& blocks) {
  std::size_t count = 0;
  for (std::uint64_t bytes = 0; count < blocks.size() && bytes < core::kPartBytes; ++count)
    bytes += core::ChangedBlock::size_with(blocks[count]->bytes);
  return std::exchange(blocks, blocks.subspan(count)).first(count);
}

}  // namespace

// Pinned readers read on, and the others let go of its memory.
Replica::Copy::~Copy() {
  if (!is_shown) object->mark_removed();
}

Replica::Replica(const std::string& name, const core::ObjectState& source,
                 std::optional<mvd_type> type, Allocator& allocator, const core::Caller& caller)
    : source_(name, core::spec_from_json(name, source.spec)),
      own_(name, own_spec(source_.spec(), source.keys, type)),
      allocator_(allocator),
      caller_(caller) {
  core::check_initial_values(name, own_.spec());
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

void Replica::take(core::Changes::Blocks blocks) {
  while (!blocks.empty()) {
    const auto patch = std::make_shared<Patch>(source_, own_, take_some(blocks));
    prepare();
    const core::Shard& draft = *draft_.front().writer;
    is_spoilt_ = has_news_ = true;
    if (own_.is_keyed()) patch->find_erasures(rows_, draft);
    patch->apply(draft, caller_);
    for (Copy& copy : shown_) note_missed(copy, patch);
    for (Copy& copy : spares_) note_missed(copy, patch);
    is_spoilt_ = false;
    spares_.remove_if([](const Copy& copy) { return copy.is_left_behind; });
  }
}

ObjectPtr Replica::finish(const core::ObjectState& source) {
  if (!has_news_) return shown();
  prepare();
  const Copy& draft = draft_.front();
  // It takes locks, which readers would be left to wait for if this process died.
  draft.object->finish_reserving();
  if (!own_.is_keyed()) return draft.object;
  draft.writer->add_history({.signs = source.history.signs});
  if (const std::uint64_t keys = draft.writer->index()->rows().key_count(); keys != source.keys) {
    is_spoilt_ = true;
    core::fail(MVD_NO_MEMORY, "table '{}' has {} keys, and its copy could keep {}", own_.name(),
               source.keys, keys);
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
