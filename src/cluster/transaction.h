#pragma once

#include <list>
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
  std::optional<Mapping> image = {};
};

// Objects that get their names in one step on each daemon. For one thread at a time.
class Transaction {
 public:
  // Throws if it has that name already.
  void check_vacant(const std::string& name) const;
  void add(Drafted object);
  // Takes all of another's.
  void add(Transaction&& other);
  // It is empty afterwards, whatever the outcome.
  void commit(const DaemonLink& link);

 private:
  std::list<Drafted> objects_;
};

}  // namespace mvd::core
