// An Add for batches with hot rows, which locks and writes a row once however often its id comes.
#pragma once

#include "ops/row_loops.h"

namespace mvd::core {

// Judged by a sample. The ids are checked ones.
bool has_repeats(const Ids& ids);

// Measured with Zipf ids: a lone writer loses a twentieth, and two that share no cache gain up to a
// third. Shorter batches have too few repeats to pay for the sample.
inline bool is_worth_merging(const Ids& ids) {
  constexpr std::size_t kFewestIds = 256;
  return ids.count >= kFewestIds && has_repeats(ids);
}

// For a locked table. Its sums are bit for bit those of the usual loop.
MoveBatch merged_add_for(const Spec& spec);

}  // namespace mvd::core
