#include "service/allocator.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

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

namespace {

// A read that is under way finds zeros, and then that it was overtaken.
void empty_copy(const core::Shard& copy, const core::Segment& segment) {
  copy.tenure().since = core::Tenure::kNever;
  constexpr std::size_t kKept = sizeof(core::TableHeader);
  fallocate(segment.fd(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, kKept,
            static_cast<off_t>(segment.size() - kKept));
}

}  // namespace

Allocator::Allocator(Segments& segments, const Journal& journal, const core::Control& control,
                     std::optional<std::uint64_t> budget, core::Placement placement,
                     std::atomic<std::uint64_t>& last_serial)
    : segments_(segments),
      journal_(journal),
      control_(control),
      placer_(placement),
      usage_{.budget = budget},
      serial_(last_serial) {}

void Allocator::check_room(const std::string& what, std::uint64_t bytes, std::uint64_t charged,
                           std::size_t segments) const {
  if (count_ + segments > core::kMaxSegments) {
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
                                                  std::uint64_t charged, std::size_t segments) {
  std::unique_lock lock(mutex_);
  try {
    check_room(what, bytes, charged, segments);
  } catch (const core::Error&) {
    lock.unlock();
    collect();
    lock.lock();
    check_room(what, bytes, charged, segments);
  }
  return lock;
}

void Allocator::check_room(const std::string& what, std::uint64_t bytes) {
  make_room(what, bytes, bytes, 1);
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
  return {segment.get(),
          [this, segment, serial, at_first = charged](const core::Segment* /*same*/) {
            const bool is_dropped = drop_if_unlisted(*segment, serial);
            const std::lock_guard lock(mutex_);
            const auto grown = growth_.extract(segment.get());
            const std::uint64_t in_all = at_first + (grown ? grown.mapped() : 0);
            if (is_dropped) {
              retired_.push_back({segment, in_all});
              usage_.retired += in_all;
            } else {
              --count_;
              usage_.used -= in_all;
            }
          }};
}

core::Mapping Allocator::fill(std::unique_lock<std::mutex> lock, const std::string& what,
                              const core::Segment& segment, std::uint64_t bytes,
                              Arrangement& arrangement) {
  unsettled_ += bytes;
  lock.unlock();
  const core::ScopeExit settle([&] {
    const std::lock_guard again(mutex_);
    unsettled_ -= bytes;
  });
  if (!arrangement.stretches[0].nodes.empty()) placer_.apply(what, segment, arrangement);
  // The kernel's locks leave little for more threads to gain, or for two in a small segment.
  return segment.allocate(arrangement.stretches, bytes > 64 << 20 ? 2 : 1);
}

Allocator::Allocation Allocator::allocate(const std::string& what, std::uint64_t bytes,
                                          Charge charge, Arrangement arrangement) {
  std::uint64_t needed = 0;
  for (const core::Stretch& stretch : arrangement.stretches) needed += stretch.bytes;
  const std::uint64_t charged = charge == Charge::kData ? needed : 0;
  std::unique_lock lock = make_room(what, needed, charged, 1);
  const std::uint64_t serial = ++serial_;
  const SegmentPtr segment =
      charge_for(segments_.create(std::to_string(serial), bytes), serial, charged);
  core::Mapping mapping = fill(std::move(lock), what, *segment, needed, arrangement);
  return {serial, segment, std::move(mapping), std::move(arrangement)};
}

// Addresses are the limit: each process maps all that a table may come to. The nth such table gets
// an nth of 4 TiB, so that thousands fit in the 128 TiB of a process.
std::uint64_t Allocator::most_keys_for(const core::Spec& spec) {
  constexpr std::uint64_t kForTheFirst = std::uint64_t{4} << 40;
  constexpr std::uint64_t kForAny = std::uint64_t{16} << 30;
  const std::uint64_t memory = sysconf(_SC_PHYS_PAGES) * getpagesize();
  const std::uint64_t row_bytes = core::Layout(spec).bytes_per_row();
  // What the layout sets aside for long strings and for keys that wait, at most.
  const std::uint64_t addresses =
      row_bytes + (spec.has_strings() ? 512 : 0) + (spec.admits() ? 80 : 0);
  const std::lock_guard lock(mutex_);
  const std::uint64_t share = std::max(kForTheFirst / (growth_.size() + 1), kForAny);
  const std::uint64_t expected = std::min(spec.most_keys, core::kMaxKeys);
  return std::min(memory / row_bytes + 1, std::max(share / addresses, 2 * expected));
}

void Allocator::charge_growth(const core::Segment& segment, std::uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  growth_[&segment] += bytes;
  usage_.used += bytes;
}

void Allocator::extend(const std::string& what, const core::Segment& segment,
                       core::Placement placement, std::span<const core::Extent> before,
                       std::span<const core::Extent> after) {
  std::uint64_t bytes = 0;
  std::vector<core::Extent> added;
  for (std::size_t i = 0; i < after.size(); ++i) {
    if (after[i].bytes == before[i].bytes) continue;
    bytes += after[i].bytes - before[i].bytes;
    // With the small pages that are to become huge: all of them, when it first ends on a huge one.
    const std::uint64_t end = before[i].offset + before[i].bytes;
    const std::uint64_t last_huge = end / core::kHugePageBytes * core::kHugePageBytes;
    const bool turns_huge =
        end != last_huge && (after[i].offset + after[i].bytes) % core::kHugePageBytes == 0;
    const std::uint64_t begin = turns_huge ? after[i].offset : std::max(after[i].offset, last_huge);
    added.push_back({begin, after[i].offset + after[i].bytes - begin});
  }
  if (added.empty()) return;
  Arrangement arrangement = placer_.arrange_growth(what, placement, added);
  std::unique_lock lock = make_room(what, bytes, bytes, 0);
  growth_[&segment] += bytes;
  usage_.used += bytes;
  try {
    static_cast<void>(fill(std::move(lock), what, segment, bytes, arrangement));
  } catch (const core::Error&) {
    const std::lock_guard again(mutex_);
    growth_[&segment] -= bytes;
    usage_.used -= bytes;
    throw;
  }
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
  const core::Layout layout(spec);
  if (!layout.grows)
    return allocate(what, layout.segment_bytes, Charge::kData, placer_.arrange_table(what, spec));
  Allocation memory =
      allocate(what, layout.segment_bytes, Charge::kData,
               placer_.arrange_growth(what, spec.placement, layout.extents_for({})));
  charge_growth(*memory.segment, 0);
  return memory;
}

Allocator::Allocation Allocator::allocate_image(const std::string& what, std::uint64_t bytes) {
  return allocate(what, bytes, Charge::kData, placer_.arrange_image(what, bytes));
}

Allocator::Allocation Allocator::allocate_bookkeeping(const std::string& what,
                                                      std::uint64_t bytes) {
  return allocate(what, bytes, Charge::kNone, {{}, false, {{0, bytes}}});
}

void Allocator::remember(const core::Segment& segment, std::string name,
                         std::shared_ptr<const core::Shard> table) {
  const std::lock_guard lock(mutex_);
  remembered_[&segment] = {std::move(name), std::move(table)};
}

std::vector<Allocator::OldVersion> Allocator::old_versions() {
  std::vector<OldVersion> versions;
  const std::lock_guard lock(mutex_);
  for (const auto& [segment, charged] : retired_) {
    const auto found = remembered_.find(segment.get());
    struct stat facts {};
    if (found != remembered_.end() && fstat(segment->fd(), &facts) == 0)
      versions.push_back({found->second.name, charged, {facts.st_dev, facts.st_ino}});
  }
  return versions;
}

std::vector<std::shared_ptr<const core::Shard>> Allocator::retired_tables() {
  std::vector<std::shared_ptr<const core::Shard>> tables;
  const std::lock_guard lock(mutex_);
  for (const auto& [segment, object] : remembered_) {
    if (object.table) tables.push_back(object.table);
  }
  return tables;
}

bool Allocator::is_unused(const core::Segment& segment) const {
  if (!segment.in_use()) return true;
  const auto found = remembered_.find(&segment);
  const core::Shard* const table = found != remembered_.end() ? found->second.table.get() : nullptr;
  return table != nullptr && !table->tenure().covers(control_.shown()) &&
         !control_.is_pinned(table->salt());
}

void Allocator::collect() {
  const std::lock_guard one_collector(collecting_);
  std::unique_lock lock(mutex_);
  for (std::size_t i = retired_.size(); i-- > 0;) {
    if (!is_unused(*retired_[i].segment)) continue;
    Retired unused = std::move(retired_[i]);
    retired_.erase(retired_.begin() + static_cast<std::ptrdiff_t>(i));
    auto table = remembered_.extract(unused.segment.get());
    lock.unlock();
    if (table && table.mapped().table && unused.segment->in_use())
      empty_copy(*table.mapped().table, *unused.segment);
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
