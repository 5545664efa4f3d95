#pragma once

#include <memory>

#include "handle.h"

namespace mvd::python {

// A rank stays until it is closed or the process ends, and not just while Python refers to it: the
// references also go when an exception ends the program, and a barrier must not then open.
class Group {
 public:
  explicit Group(mvd_group* group);

  [[nodiscard]] InUse<mvd_group> use() const;
  [[nodiscard]] bool is_closed() const { return !seat_.owner; }
  void close() { seat_.owner.reset(); }
  void abandon();

 private:
  struct Seat {
    std::shared_ptr<mvd_group> owner;
    bool has_failed = false;
  };
  Seat& seat_ = *new Seat;  // on_exit() cannot be undone, so it is never freed
};

}  // namespace mvd::python
