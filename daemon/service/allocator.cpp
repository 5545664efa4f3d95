#include "service/allocator.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/limits.h"
#include "base/resources.h"
#include "base/scope_exit.h"
#include "base/text.h"
#include "recovery/records.h"
#include "recovery/remains.h"

namespace mvd::daemon {

namespace fs = std::filesystem;
using core::exact_size;
using core::fail;

Allocator::Allocator(Segments& segments, const Journal& journal,
                     std::optional<std::uint64_t> budget, core::Placement placement,
                     std::uint64_t last_serial)
    : segments_(segments),
      journal_(journal),
      placer_(placement),
      usage_{.budget = budget},
      serial_(last_serial) {}

void Allocator::check_room(const std::string& what, std::uint64_t bytes,
                           std::uint64_t charged) const {
  if (count_ >= core::kMaxSegments) {
    fail(MVD_LIMIT, "cannot create {}: the daemon holds {} objects, which is its limit", what,
         count_);
  }
  // Adopted objects may have spent more than there is.
  const std::uint64_t unspent = std::max(usage_.budget.value_or(0), usage_.used) - usage_.used;
  if (usage_.budget && charged > unspent) {
    const std::string retired =
        usage_.retired == 0
            ? ""
            : "; removed objects that are still mapped hold " + core::rounded_size(usage_.retired);
    fail(MVD_NO_MEMORY, "{} needs {}, but only {} of the daemon's --memory {} is free{}", what,
         exact_size(bytes), exact_size(unspent), core::rounded_size(*usage_.budget), retired);
  }
  const auto settled = [&](std::uint64_t free) { return free - std::min(free, unsettled_); };
  // A reservation past these limits draws the OOM killer instead of failing.
  if (const core::Headroom room = core::memory_headroom(); bytes > settled(room.bytes)) {
    fail(MVD_NO_MEMORY, "{} needs {}, but {} has only {} available", what, exact_size(bytes),
         room.set_by, exact_size(settled(room.bytes)));
  }
  if (segments_.backing() != core::Backing::kShm) return;
  const fs::space_info shm = fs::space(core::kShmFolder);
  if (shm.capacity > 0 && bytes > settled(shm.available)) {  // an unlimited tmpfs reports zeros
    fail(MVD_NO_MEMORY,
         "{} needs {}, but /dev/shm has only {} free; enlarge it, or start the daemon with "
         "--backing memfd (MVD_BACKING=memfd)",
         what, exact_size(bytes), exact_size(settled(shm.available)));
  }
}

// Collecting asks the kernel about every retired segment, which is too slow to do for each of many
// small objects.
std::unique_lock<std::mutex> Allocator::make_room(const std::string& what, std::uint64_t bytes,
                                                  std::uint64_t charged) {
  std::unique_lock lock(mutex_);
  try {
    check_room(what, bytes, charged);
  } catch (const core::Error&) {
    lock.unlock();
    collect();
    lock.lock();
    check_room(what, bytes, charged);
  }
  return lock;
}

void Allocator::check_room(const std::string& what, std::uint64_t bytes) {
  make_room(what, bytes, bytes);
}

bool Allocator::drop_if_unlisted(const core::Segment& segment, std::uint64_t serial) {
  // An object's record takes the place of its draft's in one step, so that is looked for first.
  for (const std::string& start : {record::kDraft, record::kObject, record::kGroup}) {
    if (journal_.has(start + std::to_string(serial))) return false;
  }
  segments_.drop(segment);
  return true;
}

// With the lock held.
SegmentPtr Allocator::charge_for(const SegmentPtr& segment, std::uint64_t serial,
                                 std::uint64_t charged) {
  ++count_;
  usage_.used += charged;
  return {segment.get(), [this, segment, serial, charged](const core::Segment* /*same*/) {
            const bool is_dropped = drop_if_unlisted(*segment, serial);
            const std::lock_guard lock(mutex_);
            if (is_dropped) {
              retired_.push_back({segment, charged});
              usage_.retired += charged;
            } else {
              --count_;
              usage_.used -= charged;
            }
          }};
}

Allocator::Allocation Allocator::allocate(const std::string& what, std::uint64_t bytes,
                                          std::uint64_t charged, Arrangement arrangement) {
  std::unique_lock lock = make_room(what, bytes, charged);
  const std::uint64_t serial = ++serial_;
  const SegmentPtr segment =
      charge_for(segments_.create(std::to_string(serial), bytes), serial, charged);
  unsettled_ += bytes;
  lock.unlock();

  const core::ScopeExit settle([&] {
    const std::lock_guard again(mutex_);
    unsettled_ -= bytes;
  });
  if (!arrangement.stretches[0].nodes.empty()) placer_.apply(what, *segment, arrangement);
  // The kernel's locks leave little for more threads to gain, or for two in a small segment.
  return {serial, segment, segment->allocate(arrangement.stretches, bytes > 64 << 20 ? 2 : 1),
          std::move(arrangement)};
}

Allocator::Allocation Allocator::adopt(Remains& remains, std::uint64_t serial, std::uint64_t bytes,
                                       Charge charge) {
  const std::string id = std::to_string(serial);
  const SegmentPtr segment = segments_.adopt(id, remains.take(id));
  if (segment->size() != bytes)
    fail(MVD_MISMATCH, "its segment has {} bytes, not {}", segment->size(), bytes);
  core::Mapping mapping = segment->map();
  const std::lock_guard lock(mutex_);
  return {serial, charge_for(segment, serial, charge == Charge::kData ? bytes : 0),
          std::move(mapping)};
}

// Every page is reserved, since a full /dev/shm would else kill the worker that counts.
SegmentPtr Allocator::counters_for(std::uint64_t serial, Remains* remains) {
  constexpr std::size_t kBytes = core::Counters::kSegmentBytes;
  const std::string id = fmt::format("{}.counters", serial);
  SegmentPtr segment;
  try {
    if (remains != nullptr) segment = segments_.adopt(id, remains->take(id));
  } catch (const core::Error& error) {
    if (error.status() != MVD_MISMATCH) throw;
  }
  if (segment && segment->size() != kBytes) segments_.drop(*std::exchange(segment, nullptr));
  if (!segment) segment = segments_.create(id, kBytes);
  SegmentPtr held(segment.get(), [this, segment, serial](const core::Segment* /*same*/) {
    drop_if_unlisted(*segment, serial);
  });
  static_cast<void>(held->allocate(std::array{core::Stretch{0, kBytes}}, 1));
  return held;
}

Allocator::Allocation Allocator::allocate_table(const std::string& what, const core::Spec& spec) {
  const std::uint64_t bytes = core::Layout(spec).segment_bytes;
  return allocate(what, bytes, bytes, placer_.arrange_table(what, spec));
}

Allocator::Allocation Allocator::allocate_image(const std::string& what, std::uint64_t bytes) {
  return allocate(what, bytes, bytes, placer_.arrange_image(what, bytes));
}

Allocator::Allocation Allocator::allocate_bookkeeping(const std::string& what,
                                                      std::uint64_t bytes) {
  return allocate(what, bytes, 0, {{}, false, {{0, bytes}}});
}

void Allocator::keep_mapped(const core::Segment& segment,
                            std::shared_ptr<const core::Shard> table) {
  const std::lock_guard lock(mutex_);
  retired_tables_.emplace(&segment, std::move(table));
}

std::vector<std::shared_ptr<const core::Shard>> Allocator::retired_tables() {
  std::vector<std::shared_ptr<const core::Shard>> tables;
  const std::lock_guard lock(mutex_);
  tables.reserve(retired_tables_.size());
  for (const auto& [segment, table] : retired_tables_) tables.push_back(table);
  return tables;
}

void Allocator::collect() {
  const std::lock_guard one_collector(collecting_);
  std::unique_lock lock(mutex_);
  for (std::size_t i = retired_.size(); i-- > 0;) {
    if (retired_[i].segment->in_use()) continue;
    Retired unused = std::move(retired_[i]);
    retired_.erase(retired_.begin() + static_cast<std::ptrdiff_t>(i));
    auto table = retired_tables_.extract(unused.segment.get());
    lock.unlock();
    table = {};
    unused.segment.reset();  // slow for a large one
    lock.lock();
    --count_;
    usage_.used -= unused.charged;
    usage_.retired -= unused.charged;
  }
}

Allocator::Usage Allocator::usage() {
  collect();
  const std::lock_guard lock(mutex_);
  return usage_;
}

}  // namespace mvd::daemon
