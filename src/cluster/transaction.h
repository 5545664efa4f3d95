#pragma once

#include <map>
#include <optional>

#include "cluster/lifecycle.h"

namespace mvd::core {

struct DaemonLink;

// An object that is whole and has no name yet. The daemon drops it once nobody maps it.
struct Drafted {
  control::Destination to;
  bool is_from_file = false;  // so that it counts as saved
  TableDraft table = {};
  Message lent_image = {};
  std::optional<Mapping> image = {};  // which one that has been uploaded can do without
};

// Objects that get their names in one step, on all daemons. For one thread at a time.
class Transaction {
 public:
  // Throws if it has that name already.
  void check_vacant(const control::Destination& to) const;
  void add(Drafted object);
  // Takes all of another's.
  void add(Transaction&& other);
  // It is empty afterwards, whatever the outcome. The daemons may have to go through `bytes`.
  void commit(const DaemonLink& link, std::uint64_t bytes = 0);

 private:
  std::map<std::pair<std::string, control::Owner>, Drafted> objects_;
};

}  // namespace mvd::core
