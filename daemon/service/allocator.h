#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "ops/shard.h"
#include "recovery/journal.h"
#include "service/placer.h"

namespace mvd::daemon {

// Hands out shared memory, and refuses what the budget or the machine cannot hold. A segment that
// its holders let go of is freed unless the journal has it, and so stays for the next daemon.
// Any thread may call it. It must outlive its allocations.
class Allocator {
 public:
  struct Allocation {
    std::uint64_t serial;
    SegmentPtr segment;
    core::Mapping mapping;
    Arrangement arrangement = {};
  };
  struct Usage {
    std::uint64_t used = 0;
    std::uint64_t retired = 0;  // the part of `used` that was removed but is still mapped
    std::optional<std::uint64_t> budget;
  };

  // New segments are numbered by `last_serial`, which outlives the daemon.
  Allocator(Segments& segments, const Journal& journal, const core::Control& control,
            std::optional<std::uint64_t> budget, core::Placement placement,
            std::atomic<std::uint64_t>& last_serial);

  // `what` names the object in errors. Only data counts against the budget, so that ranks can
  // still meet when it is spent.
  Allocation allocate_table(const std::string& what, const core::Spec& spec);
  Allocation allocate_image(const std::string& what, std::uint64_t bytes);
  Allocation allocate_bookkeeping(const std::string& what, std::uint64_t bytes);

  // How many keys to lay a new table that grows out for.
  [[nodiscard]] std::uint64_t most_keys_for(const core::Spec& spec);
  // Gives such a table the pages that `after` has beyond `before`.
  void extend(const std::string& what, const core::Segment& segment, core::Placement placement,
              std::span<const core::Extent> before, std::span<const core::Extent> after);
  // For one that was adopted with Charge::kNone.
  void charge_growth(const core::Segment& segment, std::uint64_t bytes);

  // A predecessor's, whatever the budget. Throws MVD_MISMATCH if it is missing or of another size.
  enum class Charge : bool { kNone, kData };
  Allocation adopt(Remains& remains, std::uint64_t serial, std::uint64_t bytes, Charge charge);

  // Those of the table with that serial: the ones in `remains`, or else new ones.
  SegmentPtr counters_for(std::uint64_t serial, Remains* remains);

  // Throws what allocating so much data would, if it were done now.
  void check_room(const std::string& what, std::uint64_t bytes);

  // For an object that is about to be retired. A table stays mapped here for as long as anywhere
  // else.
  void remember(const core::Segment& segment, std::string name,
                std::shared_ptr<const core::Shard> table);
  struct OldVersion {
    std::string name;
    std::uint64_t bytes;
    std::pair<dev_t, ino_t> file;
  };
  [[nodiscard]] std::vector<OldVersion> old_versions();
  [[nodiscard]] std::vector<std::shared_ptr<const core::Shard>> retired_tables();

  // Frees retired segments that nobody maps any more, and a follower's that nobody pins.
  void collect();

  [[nodiscard]] Usage usage();

 private:
  struct Retired {
    SegmentPtr segment;
    std::uint64_t charged;
  };

  struct Remembered {
    std::string name;
    std::shared_ptr<const core::Shard> table;
  };

  Allocation allocate(const std::string& what, std::uint64_t bytes, Charge charge,
                      Arrangement arrangement);
  // Unlocks, and allocates the pages, of which `bytes` are new.
  core::Mapping fill(std::unique_lock<std::mutex> lock, const std::string& what,
                     const core::Segment& segment, std::uint64_t bytes, Arrangement& arrangement);
  void check_room(const std::string& what, std::uint64_t bytes, std::uint64_t charged,
                  std::size_t segments) const;
  // Returns with the lock held.
  std::unique_lock<std::mutex> make_room(const std::string& what, std::uint64_t bytes,
                                         std::uint64_t charged, std::size_t segments);
  SegmentPtr charge_for(const SegmentPtr& segment, std::uint64_t serial, std::uint64_t charged);
  // With the lock held. A follower's copy is of no use to a handle that has not pinned it.
  [[nodiscard]] bool is_unused(const core::Segment& segment) const;
  // False if the journal has it.
  bool drop_if_unlisted(const core::Segment& segment, std::uint64_t serial);

  Segments& segments_;
  const Journal& journal_;
  const core::Control& control_;
  const Placer placer_;

  std::mutex collecting_;  // held while memory is being freed; taken before mutex_
  std::mutex mutex_;       // guards the rest
  Usage usage_;
  std::uint64_t unsettled_ = 0;  // promised, but perhaps not yet in the kernel's figures
  std::atomic<std::uint64_t>& serial_;
  std::size_t count_ = 0;
  std::map<const core::Segment*, std::uint64_t> growth_;  // charged since, for each that grows
  std::vector<Retired> retired_;
  std::map<const core::Segment*, Remembered> remembered_;
};

}  // namespace mvd::daemon
