// Row functions on one shard, with the contracts of <mvd/c/functions.h>. Each checks its arguments.
#pragma once

#include <mvd/mvd.h>

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "ops/functions/kernels.h"
#include "ops/shard.h"

namespace mvd::core {

// The update that writes one element of each row.
inline constexpr std::string_view kDiagonalFunction = "diag";

// Throws unless there is such a function, and `others` goes with it.
const Reducer& checked_reducer(std::string_view function, const mvd_rows* others);

// Up to `threads` are used, if the work is worth them. The results do not depend on how many.
double reduce_rows(const Shard& shard, std::string_view function, const mvd_rows& rows,
                   const mvd_rows* others, const Caller& caller, unsigned threads);
void reduce_each_row(const Shard& shard, std::string_view function, const mvd_rows& rows,
                     const mvd_rows* others, std::span<double> results, const Caller& caller,
                     unsigned threads);

void get_columns(const Shard& shard, const Call& call, const mvd_rows& columns,
                 const Caller& caller);

using RowReader = std::function<void(std::span<const std::uint64_t> ids, const std::byte* values)>;

void update_rows(const Shard& shard, std::string_view function, const mvd_rows& rows,
                 std::span<const mvd_argument> arguments, const mvd_update_options& options,
                 const Caller& caller, unsigned threads);
// Throws if that would copy a value for which a narrow table has no room.
void check_copied_values(const Schema& table, std::string_view function,
                         std::span<const mvd_argument> arguments);

using RowWriter = std::function<void(std::uint64_t id, std::uint64_t first_column,
                                     std::byte* values, std::size_t count)>;
void transform_rows(const Shard& shard, const mvd_rows& rows, mvd_type type,
                    const RowWriter& writer, const Caller& caller);

}  // namespace mvd::core
