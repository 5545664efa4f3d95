// Creating and opening a table on all the daemons of a cluster. Its shards share a random id, so
// that those of different tables, or a new one in the place of one that was lost, never pass for a
// whole. A daemon may seal its shard, so that a save of it stays true to that id; then the table
// gets another id before it is written to.
#pragma once

#include <string>
#include <vector>

#include "cluster/cluster.h"
#include "table/table.h"

namespace mvd::core {

TablePtr ensure_table(const Cluster& cluster, const std::string& name, const Spec& spec);

TablePtr open_table(const Cluster& cluster, const control::Open& request);

// What a pinned request gets of the table that a mapped follower has lent for it. If one of
// another shape has taken its place, `lent` becomes that.
ShardPtr pin_lent(const Cluster& cluster, const Peer& peer, const control::Open& request,
                  Message& lent);

// With the contract of mvd_resize.
void resize_table(const Cluster& cluster, control::Resize request);

// A table of zeros that nobody else sees, for as long as this is kept.
struct TableDraft {
  TablePtr table;
  std::vector<std::uint64_t> numbers;  // by which each daemon knows its shard
};
TableDraft draft_table(const Cluster& cluster, const Spec& spec, control::Draft request);

}  // namespace mvd::core
