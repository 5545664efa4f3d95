#pragma once

#include <memory>

#include "store/schema.h"

namespace mvd::client {

// Turns the strings of one call into the engine's keys, which last as long as this does. Other
// selections pass through at no cost.
class CallKeys {
 public:
  mvd_rows operator()(const mvd_rows& given) {
    return given.form == MVD_ROWS_STRINGS ? take(given) : given;
  }
  // The result's padding lasts until the next call of this.
  mvd_bags operator()(const core::Schema& table, mvd_bags given);

  // From now on, the caller's strings need not last.
  void copy_text() const {
    if (state_) state_->strings.copy_text();
  }

 private:
  struct State {
    core::StringKeys strings;
    // The latest, since features share their lists.
    mvd_rows given = {};
    mvd_rows taken = {};
    std::int64_t padding = 0;
  };

  mvd_rows take(const mvd_rows& given);

  std::unique_ptr<State> state_;
};

}  // namespace mvd::client
