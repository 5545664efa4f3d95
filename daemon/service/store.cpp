#include "service/store.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/limits.h"
#include "base/resources.h"
#include "base/scope_exit.h"
#include "base/text.h"

namespace mvd::daemon {
namespace {

namespace fs = std::filesystem;
using core::exact_size;
using core::fail;

const fs::path kShmFolder = "/dev/shm";

void remove_leftovers(const std::string& prefix) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(kShmFolder, ignored)) {
    if (entry.path().filename().string().starts_with(prefix)) fs::remove(entry.path(), ignored);
  }
}

}  // namespace

Store::Store(core::Backing backing, std::optional<std::uint64_t> budget, core::Placement placement,
             const std::string& prefix, const std::string& instance)
    : backing_(backing),
      placer_(placement),
      name_prefix_(prefix + instance),
      usage_{.budget = budget} {
  remove_leftovers(prefix);
}

void Store::check_room(const std::string& what, std::uint64_t bytes, std::uint64_t charged) const {
  if (segments_ >= core::kMaxSegments) {
    fail(MVD_LIMIT, "cannot create {}: the daemon holds {} objects, which is its limit", what,
         segments_);
  }
  if (usage_.budget && charged > *usage_.budget - usage_.used) {
    const std::string retired =
        usage_.retired == 0
            ? ""
            : "; removed objects that are still mapped hold " + core::rounded_size(usage_.retired);
    fail(MVD_NO_MEMORY, "{} needs {}, but only {} of the daemon's --memory {} is free{}", what,
         exact_size(bytes), exact_size(*usage_.budget - usage_.used),
         core::rounded_size(*usage_.budget), retired);
  }
  const auto settled = [&](std::uint64_t free) { return free - std::min(free, unsettled_); };
  // A reservation past these limits draws the OOM killer instead of failing.
  if (const core::Headroom room = core::memory_headroom(); bytes > settled(room.bytes)) {
    fail(MVD_NO_MEMORY, "{} needs {}, but {} has only {} available", what, exact_size(bytes),
         room.set_by, exact_size(settled(room.bytes)));
  }
  if (backing_ != core::Backing::kShm) return;
  const fs::space_info shm = fs::space(kShmFolder);
  if (shm.capacity > 0 && bytes > settled(shm.available)) {  // an unlimited tmpfs reports zeros
    fail(MVD_NO_MEMORY,
         "{} needs {}, but /dev/shm has only {} free; enlarge it, or start the daemon with "
         "--backing memfd (MVD_BACKING=memfd)",
         what, exact_size(bytes), exact_size(settled(shm.available)));
  }
}

void Store::check_room(const std::string& what, std::uint64_t bytes) {
  collect();
  const std::lock_guard lock(mutex_);
  check_room(what, bytes, bytes);
}

Store::Allocation Store::allocate(const std::string& what, std::uint64_t bytes,
                                  std::uint64_t charged, Arrangement arrangement) {
  collect();
  std::unique_lock lock(mutex_);
  check_room(what, bytes, charged);
  auto created = std::make_unique<core::Segment>(
      backing_, fmt::format("{}.{}", name_prefix_, ++serial_), bytes);
  ++segments_;
  usage_.used += charged;
  unsettled_ += bytes;
  lock.unlock();

  const core::ScopeExit settle([&] {
    const std::lock_guard again(mutex_);
    unsettled_ -= bytes;
  });
  const std::shared_ptr<const core::Segment> segment(
      created.release(), [this, charged](core::Segment* done) { retire(done, charged); });
  if (!arrangement.stretches[0].nodes.empty()) placer_.apply(what, *segment, arrangement);
  // The kernel's locks leave little for more threads to gain, or for two in a small segment.
  return {segment, segment->allocate(arrangement.stretches, bytes > 64 << 20 ? 2 : 1),
          std::move(arrangement)};
}

Store::Allocation Store::allocate_table(const std::string& what, const core::Spec& spec) {
  const std::uint64_t bytes = core::Layout(spec).segment_bytes;
  return allocate(what, bytes, bytes, placer_.arrange_table(what, spec));
}

Store::Allocation Store::allocate_image(const std::string& what, std::uint64_t bytes) {
  return allocate(what, bytes, bytes, placer_.arrange_image(what, bytes));
}

Store::Allocation Store::allocate_bookkeeping(const std::string& what, std::uint64_t bytes) {
  return allocate(what, bytes, 0, {{}, false, {{0, bytes}}});
}

void Store::retire(core::Segment* segment, std::uint64_t charged) {
  segment->unlink();
  const std::lock_guard lock(mutex_);
  retired_.push_back({std::unique_ptr<core::Segment>(segment), charged});
  usage_.retired += charged;
}

void Store::keep_mapped(const core::Segment& segment, std::shared_ptr<const core::Shard> table) {
  const std::lock_guard lock(mutex_);
  retired_tables_.emplace(&segment, std::move(table));
}

std::vector<std::shared_ptr<const core::Shard>> Store::retired_tables() {
  std::vector<std::shared_ptr<const core::Shard>> tables;
  const std::lock_guard lock(mutex_);
  tables.reserve(retired_tables_.size());
  for (const auto& [segment, table] : retired_tables_) tables.push_back(table);
  return tables;
}

void Store::collect() {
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
    --segments_;
    usage_.used -= unused.charged;
    usage_.retired -= unused.charged;
  }
}

Store::Usage Store::usage() {
  collect();
  const std::lock_guard lock(mutex_);
  return usage_;
}

}  // namespace mvd::daemon
