#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "memory/segment.h"
#include "service/placer.h"
#include "table/shard.h"

namespace mvd::daemon {

// Hands out shared memory, and refuses what the budget or the machine cannot hold.
// Any thread may call it. It must outlive its allocations.
class Store {
 public:
  struct Allocation {
    std::shared_ptr<const core::Segment> segment;
    core::Mapping mapping;
    Arrangement arrangement;
  };
  struct Usage {
    std::uint64_t used = 0;
    std::uint64_t retired = 0;  // the part of `used` that was removed but is still mapped
    std::optional<std::uint64_t> budget;
  };

  // Clears what an earlier daemon with the same `prefix` left, so the caller must hold its lock.
  Store(core::Backing backing, std::optional<std::uint64_t> budget, core::Placement placement,
        const std::string& prefix, const std::string& instance);

  // `what` names the object in errors. Only data counts against the budget, so that ranks can
  // still meet when it is spent.
  Allocation allocate_table(const std::string& what, const core::Spec& spec);
  Allocation allocate_image(const std::string& what, std::uint64_t bytes);
  Allocation allocate_bookkeeping(const std::string& what, std::uint64_t bytes);

  // Throws what allocating so much data would, if it were done now.
  void check_room(const std::string& what, std::uint64_t bytes);

  // For a table that is about to be retired: it stays mapped here for as long as anywhere else.
  void keep_mapped(const core::Segment& segment, std::shared_ptr<const core::Shard> table);
  [[nodiscard]] std::vector<std::shared_ptr<const core::Shard>> retired_tables();

  // Frees retired segments that nobody maps any more.
  void collect();

  [[nodiscard]] Usage usage();
  [[nodiscard]] core::Backing backing() const { return backing_; }

 private:
  struct Retired {
    std::unique_ptr<core::Segment> segment;
    std::uint64_t charged;
  };

  Allocation allocate(const std::string& what, std::uint64_t bytes, std::uint64_t charged,
                      Arrangement arrangement);
  void check_room(const std::string& what, std::uint64_t bytes, std::uint64_t charged) const;
  void retire(core::Segment* segment, std::uint64_t charged);

  const core::Backing backing_;
  const Placer placer_;
  const std::string name_prefix_;

  std::mutex collecting_;  // held while memory is being freed; taken before mutex_
  std::mutex mutex_;       // guards the rest
  Usage usage_;
  std::uint64_t unsettled_ = 0;  // promised, but perhaps not yet in the kernel's figures
  std::uint64_t serial_ = 0;
  std::size_t segments_ = 0;
  std::vector<Retired> retired_;
  std::map<const core::Segment*, std::shared_ptr<const core::Shard>> retired_tables_;
};

}  // namespace mvd::daemon
