#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "shm/placement.h"
#include "shm/segment.h"
#include "shm/topology.h"
#include "store/layout.h"

namespace mvd::daemon {

// Where one segment's pages go.
struct Arrangement {
  core::Placement placement;  // the default if the kernel chooses
  bool is_binding;            // somebody asked for it, so nothing else will do
  std::vector<core::Stretch> stretches;
  core::NodeSet partitions = {};
};

// Decides which NUMA nodes hold each object. Any thread may call it.
class Placer {
 public:
  // `usual` is for the objects that ask for nothing. Throws if it is not to be had.
  explicit Placer(core::Placement usual);

  // `what` names the object in errors.
  [[nodiscard]] Arrangement arrange_table(const std::string& what, const core::Spec& spec) const;
  // Of some pages of a table that grows.
  [[nodiscard]] Arrangement arrange_growth(const std::string& what, core::Placement placement,
                                           std::span<const core::Extent> extents) const;
  [[nodiscard]] Arrangement arrange_image(const std::string& what, std::uint64_t bytes) const;

  // Before any page is allocated. If the kernel refuses an arrangement that is not binding, it
  // becomes the kernel's choice.
  void apply(const std::string& what, const core::Segment& segment, Arrangement& arrangement) const;

 private:
  [[nodiscard]] Arrangement arrange_whole(const std::string& what, core::Placement placement,
                                          std::uint64_t bytes) const;
  void bind(const core::Segment& segment, const Arrangement& arrangement) const;

  const core::Topology topology_;
  const core::Nodes homes_ = topology_.nodes_with_cpus();
  const core::Placement usual_;
  mutable std::once_flag warned_;
};

}  // namespace mvd::daemon
