// A table's frames: its records in order, each frame with their values and then their state.
#pragma once

#include <cstdint>
#include <functional>

#include "checkpoint/frames.h"
#include "table/shard.h"

namespace mvd::core {

// Calls `wrote` after each frame, with how much of the table is done, from 0 to 1.
void write_table_frames(FrameWriter& file, const Shard& table, const Caller& caller,
                        const Progress& wrote);

// Into an empty table that nobody else sees.
void read_table_frames(FrameReader& file, const Shard& table, const Caller& caller);

}  // namespace mvd::core
