#pragma once

#include "io/checkpoint/stored.h"
#include "table/table.h"

namespace mvd::core {

// Puts an entry's layers together, in an empty table that nobody else sees.
void read_table(const StoredCheckpoint& stored, const ManifestEntry& entry, const Table& table,
                const FrameReader::Options& options);

}  // namespace mvd::core
