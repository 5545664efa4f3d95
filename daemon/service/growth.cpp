// How a table comes by more memory: in place if it grows, and else as a larger copy.
#include <algorithm>

#include "base/error.h"
#include "ops/records.h"
#include "service/object.h"
#include "store/sharding.h"

namespace mvd::daemon {
namespace {

// It doubles while it is small, and then adds an eighth, but no more than takes about 10 ms.
std::uint64_t spare_for(std::uint64_t count, std::uint64_t bytes_each) {
  constexpr std::uint64_t kSmallBytes = 1 << 20;
  constexpr std::uint64_t kLargestStepBytes = 32 << 20;
  return std::clamp(count / 8, std::min(count, kSmallBytes / bytes_each),
                    kLargestStepBytes / bytes_each);
}

// What there is, and where that is too little, what is wanted with so many 16ths of its spare.
core::Room enlarged(const core::Layout& layout, const core::Room& had, const core::Room& wanted,
                    std::uint64_t sixteenths) {
  const auto of = [&](std::uint64_t core::Room::*part, std::uint64_t spare) {
    if (wanted.*part <= had.*part) return had.*part;
    return std::min(wanted.*part + spare * sixteenths / 16, layout.most().*part);
  };
  return {of(&core::Room::rows, spare_for(wanted.rows, layout.bytes_per_row())),
          of(&core::Room::cells, spare_for(wanted.cells, core::KeyText::kCellBytes)),
          of(&core::Room::lines, 0)};
}

std::uint64_t rows_in_use(const core::Shard& keyed) { return keyed.index()->rows().key_count(); }

// The same shard of a table with so many rows.
core::Spec enlarged(const core::Shard& shard, std::uint64_t rows) {
  const core::Spec& spec = shard.spec();
  core::Spec larger = core::resized(shard.name(), core::table_spec(spec), rows);
  larger = core::shard_spec(larger, spec.share.shard, spec.share.shards, spec.share.table_id);
  larger.most_keys = spec.grows() ? rows_in_use(shard) : spec.rows;
  return larger;
}

}  // namespace

core::Room Object::reserved() const {
  const std::lock_guard lock(mutex_);
  return reserved_;
}

void Object::reserve(const core::Room& room) const {
  const core::Layout& layout = shard_->layout();
  allocator_.extend("table '" + name_ +
                        (shard_->spec().grows() || ready_.rows > 0 ? "', to hold more keys," : "'"),
                    *segment_, placement_, layout.extents_for(reserved()),
                    layout.extents_for(room));
  const std::lock_guard lock(mutex_);
  reserved_ = room;
}

// The table learns of its pages last, so a death here leaves at most some that nobody uses yet.
void Object::grow(const core::Room& wanted, const std::optional<core::Caller>& caller) const {
  // From here on, two steps of spare rows are well within half of the table.
  constexpr std::uint64_t kLargeBytes = 16 << 20;
  constexpr double kSecondsForAStoppedWriter = 0.1;
  if (!shard_ || !shard_->layout().grows || !shard_->layout().most().covers(wanted))
    core::fail(MVD_INVALID, "'{}' cannot grow so large", name_);
  const core::Layout& layout = shard_->layout();
  const std::lock_guard lock(growing_);
  if (ready_.covers(wanted)) return shard_->index()->set_ready(ready_);
  if (reserving_.valid()) std::exchange(reserving_, {}).wait();
  for (std::uint64_t sixteenths = caller ? 16 : 0; !reserved().covers(wanted); sixteenths /= 4) {
    try {
      reserve(enlarged(layout, reserved(), wanted, sixteenths));
    } catch (const core::Error& error) {
      if (error.status() != MVD_NO_MEMORY || sixteenths == 0) throw;
    }
  }
  const bool lacked_rows = wanted.rows > ready_.rows;
  const std::uint64_t rows = lacked_rows ? reserved().rows : ready_.rows;
  ready_ = {rows, reserved().cells, reserved().lines};
  shard_->index()->set_ready(ready_);
  if (!caller || !lacked_rows || rows == layout.rows || rows * layout.bytes_per_row() < kLargeBytes)
    return;
  // If it fails, the writers that need the rows find out, or split the buckets themselves.
  const auto prepare = [this, own = *caller,
                        next = enlarged(layout, ready_, {rows + 1}, 16)]() mutable {
    reserve(next);
    own.limit.seconds = kSecondsForAStoppedWriter;
    shard_->index()->split_ahead(next.rows, own);
  };
  reserving_ = std::async(std::launch::async, prepare);
}

void Object::finish_reserving() const {
  const std::lock_guard lock(growing_);
  if (reserving_.valid()) reserving_.wait();
}

std::unique_ptr<const core::Shard> Object::map_to_fill(const core::Caller& caller) const {
  return std::make_unique<const core::Shard>(
      name_, shard_->spec(), segment_->map(), core::Pinning::kNone, std::nullopt,
      [this, caller](const core::Room& room, const core::WaitLimit& /*limit*/) {
        grow(room, caller);
      });
}

void Object::check_room_for(std::uint64_t rows) const {
  const core::Spec larger = enlarged(*shard_, rows);
  const core::Layout layout(larger);
  allocator_.check_room("a larger copy of table '" + name_ + "'",
                        layout.bytes_for({std::min(
                            layout.rows, larger.grows() ? rows_in_use(*shard_) : layout.rows)}));
}

ObjectPtr Object::resized(std::uint64_t rows, const core::Caller& caller) const {
  const core::Spec& spec = shard_->spec();
  const auto copy =
      std::make_shared<const Object>(name_, enlarged(*shard_, rows), allocator_, kToBeCopied);
  copy->set_lineage(lineage());
  // So that a want of memory shows before the writers are disturbed.
  if (copy->shard_->spec().grows())
    copy->grow({std::min(rows_in_use(*shard_), copy->shard_->layout().rows)});
  const core::Shard from(name_, spec, segment_->map(), core::Pinning::kPinned);
  const std::unique_ptr<const core::Shard> to = copy->map_to_fill(caller);
  mark_removed();
  core::fence_all_processes();
  from.await_writers(caller);
  core::copy_records(from, *to, caller);
  return copy;
}

}  // namespace mvd::daemon
