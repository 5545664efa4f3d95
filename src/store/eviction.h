// Which keys a table forgets, and when.
#pragma once

#include <cstdint>

#include "store/store.h"

namespace mvd::core {

// For Usage::last_use. It must mean the same after a reboot, and on another machine.
std::int64_t time_of_use();

// Evicts one of the least used keys, unless other writers have just used or removed those. False if
// it saw no key. The writer holds no stripe.
bool evict_one(const Store& store, Writer& writer);

// Evicts the keys of these rows that are past the table's ttl.
void expire(const Store& store, RowRange rows, const Caller& caller);

}  // namespace mvd::core
