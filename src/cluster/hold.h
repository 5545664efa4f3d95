// Getting several objects as they were at one moment.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cluster/cluster.h"

namespace mvd::core {

// While this lasts, each follower among the daemons keeps what it showed when this was made.
class Hold {
 public:
  explicit Hold(const Cluster& cluster);

  // For requests. Empty if no daemon follows.
  [[nodiscard]] const std::string& id() const { return id_; }

 private:
  std::string id_;
  std::vector<Message> leases_;
};

// Calls open(hold) until what it has opened is of one moment. A follower may move on faster than a
// distant client can open, so the later tries have a hold.
void open_together(const Cluster& cluster, const std::function<void(const std::string&)>& open,
                   const std::function<bool()>& any_is_outdated);

}  // namespace mvd::core
