// A table's frames: its records in order, each frame with their values and then their state.
#pragma once

#include <cstdint>
#include <functional>

#include "cluster/sharded_table.h"
#include "io/checkpoint/frames.h"
#include "ops/shard.h"

namespace mvd::core {

// Both call `wrote` after each frame, with how much of the table is done, from 0 to 1. Of a sharded
// keyed table, those of `keys` are saved that it still has.
void write_table_frames(FrameWriter& file, const Shard& table, const Caller& caller,
                        const Progress& wrote);
void write_table_frames(FrameWriter& file, const ShardedTable& table,
                        std::span<const std::uint64_t> keys, const Progress& wrote);

// Into an empty table that nobody else sees.
void read_table_frames(FrameReader& file, const Shard& table, const Caller& caller);
void read_table_frames(FrameReader& file, const ShardedTable& table);

}  // namespace mvd::core
