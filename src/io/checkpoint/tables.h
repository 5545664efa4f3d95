// A table's frames: its records in order, each frame with their values and then their state.
#pragma once

#include <cstdint>
#include <optional>

#include "io/checkpoint/frames.h"
#include "table/table.h"

namespace mvd::core {

// Calls `wrote` after each frame, with how much of the table is done, from 0 to 1. Of a keyed
// table, those of `keys` are saved that it still has.
void write_table_frames(FrameWriter& file, const Table& table, const KeyList& keys,
                        const Progress& wrote);

// Into an empty table that nobody else sees.
void read_table_frames(FrameReader& file, const Table& table,
                       const std::optional<KeyHistory>& history);

}  // namespace mvd::core
