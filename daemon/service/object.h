#pragma once

#include <memory>
#include <optional>
#include <string>

#include "service/store.h"
#include "table/shard.h"
#include "wire/channel.h"

namespace mvd::daemon {

// What has a name in the daemon: a table, or the image of a sparse matrix, batch or snapshot.
class Object {
 public:
  // A restored table is blank too, and may come from a machine with other NUMA nodes.
  enum Contents : std::uint8_t { kInitialValues, kBlank, kToBeRestored };
  Object(std::string name, const core::Spec& spec, Store& store,
         Contents contents = kInitialValues);
  // Room for an image, which a client will fill. `facts` are only listed.
  Object(std::string name, std::string kind, core::Json facts, std::uint64_t bytes, Store& store);
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  ~Object();

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const std::string& kind() const { return kind_; }
  // Tells it from others that had its name.
  [[nodiscard]] std::uint64_t serial() const { return serial_; }
  // Null unless it is a table.
  [[nodiscard]] const core::Shard* shard() const { return shard_.get(); }
  [[nodiscard]] const core::Segment& segment() const { return *segment_; }

  // What a client needs to map or list it.
  [[nodiscard]] core::Json description() const;
  [[nodiscard]] core::Message lend(bool writable) const;

  // Where its memory is, from the kernel.
  [[nodiscard]] core::Json pages() const;
  // A table's counters.
  [[nodiscard]] core::Json activity() const;

  // The first shard of a new table is unfinished until a client has created all the others, or has
  // given up. Whichever comes first stands, and is returned.
  enum class Making : std::uint8_t { kUnfinished, kFinished, kWithdrawn };
  Making settle(Making wish) const {
    Making found = Making::kUnfinished;
    return making_.compare_exchange_strong(found, wish) ? wish : found;
  }

  // Tells everyone who maps it.
  void mark_removed() const;

 private:
  static inline std::atomic<std::uint64_t> objects_made = 0;
  const std::uint64_t serial_ = ++objects_made;
  Store& store_;
  const std::string name_;
  const std::string kind_;
  const core::Json facts_;
  std::shared_ptr<const core::Segment> segment_;
  core::Placement placement_;
  std::optional<core::Segment> counters_;
  std::shared_ptr<const core::Shard> shard_;
  std::optional<core::Mapping> image_;
  mutable std::atomic<Making> making_ = Making::kFinished;
};
using ObjectPtr = std::shared_ptr<const Object>;

}  // namespace mvd::daemon
