// An Add for batches with hot rows, which locks and writes a row once however often its id comes.
#pragma once

#include "ops/row_loops.h"

namespace mvd::core {

// Judged by a sample. The ids are checked ones.
bool is_worth_merging(const Ids& ids);

// For a locked table. Its sums are bit for bit those of the usual loop.
MoveBatch merged_add_for(const Spec& spec);

}  // namespace mvd::core
