#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "recovery/keeper.h"
#include "shm/segment.h"

namespace mvd::daemon {

using SegmentPtr = std::shared_ptr<const core::Segment>;

// All the shared memory that the daemon holds. A segment outlives the daemon unless it is dropped.
// Any thread may call it.
class Segments {
 public:
  // `stem` begins every name, and an id ends it.
  Segments(core::Backing backing, std::string stem) : backing_(backing), stem_(std::move(stem)) {}

  SegmentPtr create(const std::string& id, std::size_t bytes);
  SegmentPtr adopt(const std::string& id, core::Descriptor file);
  void drop(const core::Segment& segment);
  // The control segment goes last, since it tells a successor that the others are of no use.
  void drop_all();

  // Makes sure that a keeper runs, with these orders.
  void keep(const Keeper::Orders& orders);
  // Whether all would outlive the daemon with no keeper.
  [[nodiscard]] bool are_linked() const;

  [[nodiscard]] core::Backing backing() const { return backing_; }

 private:
  SegmentPtr add(SegmentPtr segment);
  void tell_keeper(const std::function<void()>& tell);
  void dismiss_keeper();

  const core::Backing backing_;
  const std::string stem_;
  mutable std::mutex mutex_;  // guards the rest
  std::map<std::string, std::weak_ptr<const core::Segment>> by_name_;
  std::optional<Keeper> keeper_;
  std::optional<Keeper::Orders> orders_;  // that the keeper has
};

}  // namespace mvd::daemon
