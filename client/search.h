#pragma once

#include "matrix/dense.h"
#include "table.h"

namespace mvd::client {

// With the contract of mvd_search. Returns the ids or keys, query after query.
core::KeyList search(const TableHandle& table, const mvd_query& query, const core::Dense& scores);

}  // namespace mvd::client
