// The row functions of functions/functions.h, on a sharded table. Built-in ones run where the rows
// are; a row that goes with one on another shard passes through the caller.
#pragma once

#include "cluster/sharded_table.h"
#include "ops/functions/functions.h"

namespace mvd::core {

double reduce_rows(const ShardedTable& table, std::string_view function, const mvd_rows& rows,
                   const mvd_rows* others);
void reduce_each_row(const ShardedTable& table, std::string_view function, const mvd_rows& rows,
                     const mvd_rows* others, std::span<double> results);
void get_columns(const ShardedTable& table, const Call& call, const mvd_rows& columns);
void visit_rows(const ShardedTable& table, const mvd_rows& rows, mvd_type type,
                const RowReader& reader);
void update_rows(const ShardedTable& table, std::string_view function, const mvd_rows& rows,
                 std::span<const mvd_argument> arguments, const mvd_update_options& options);

// The writer gets a copy of the row with no lock held, and again if the row has changed meanwhile.
void transform_rows(const ShardedTable& table, const mvd_rows& rows, mvd_type type,
                    const RowWriter& writer);

}  // namespace mvd::core
