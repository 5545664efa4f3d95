#pragma once

#include <memory>
#include <span>

#include "table/table.h"

namespace mvd::core {

// Takes a seat at the gate of each, for a call whose parts are then posted as admitted. While it
// lasts no cut is taken, so its parts on other machines may pass their gates too.
std::unique_ptr<WholeCall> take_seats(std::span<const Table* const> gated, Exchange& exchange);

}  // namespace mvd::core
