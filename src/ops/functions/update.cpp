// The functions that write: from a name and arguments to a checked Rewrite.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <optional>

#include "base/error.h"
#include "ops/functions/functions.h"
#include "ops/functions/rewrite.h"
#include "store/initial_values.h"
#include "store/lists.h"
#include "store/sharding.h"

namespace mvd::core {
namespace {

// With the diagonal, those that are no map of elements.
constexpr std::string_view kUniform = "uniform";
constexpr std::string_view kNormal = "normal";

// Calls visit(the cells of one row, their elements) for each row that the cells touch.
template <class Visit>
void for_each_row(const Spec& spec, Cells cells, std::byte* values, const Visit& visit) {
  for (; cells.count > 0; ++cells.id, cells.column = 0) {
    const std::size_t some = std::min(cells.count, spec.cols - cells.column);
    visit(Cells{cells.id, cells.column, some}, values);
    values += some * element_bytes(spec.type);
    cells.count -= some;
  }
}

void check_number(const Shard& shard, double number) {
  if (shard.spec().type == MVD_I64 && std::abs(number) >= 0x1p53)
    fail(MVD_INVALID, "{} may have been rounded on its way, as a double; pass it among values",
         number);
  visit_type(shard.spec().type, [&]<class T>(T) {
    const auto least = static_cast<double>(std::numeric_limits<T>::lowest());
    if (std::is_integral_v<T> ? number == std::trunc(number) && number >= least && number < -least
                              : !std::isfinite(number) || std::abs(number) <= -least) {
      return;
    }
    fail(MVD_INVALID, "table '{}' holds {}, and {} is not one", shard.name(),
         type_name(shard.spec().type), number);
  });
}

Rewrite::Input checked_input(const Shard& shard, const Rewrite& rewrite, const mvd_argument& given,
                             const Caller& caller) {
  if (given.form == MVD_ARGUMENT_NUMBER) {
    check_number(shard, given.number);
    return given.number;
  }
  if (given.form == MVD_ARGUMENT_ROWS) {
    // The keys may have changed since they were listed for the rows themselves.
    if (given.rows.form == MVD_ROWS_ALL && !rewrite.inserts) return rewrite.rows;
    Selection rows(shard, given.rows, caller);
    rewrite.rows.check_pairs_with(rows, shard);
    return rows;
  }
  if (given.form != MVD_ARGUMENT_VALUES)
    fail(MVD_INVALID, "an argument has the unknown form {}", given.form);
  auto* const values = static_cast<std::byte*>(const_cast<void*>(given.values));
  shard.check_buffer({Verb::kSet, {}, given.type, values, given.count}, shard.spec().type,
                     rewrite.rows.count(),
                     rewrite.shape == Rewrite::kDiagonal ? 1
                     : rewrite.columns != nullptr        ? rewrite.columns->count()
                                                         : shard.spec().cols);
  return Rewrite::Values{values};
}

// The values that a table created with this distribution and seed would start with.
void plan_random(const Shard& shard, std::string_view function,
                 std::span<const mvd_argument> arguments, std::uint64_t seed, Rewrite& rewrite) {
  if (arguments.size() != 2 ||
      std::ranges::count(arguments, MVD_ARGUMENT_NUMBER, &mvd_argument::form) != 2)
    fail(MVD_INVALID, "'{}' takes two numbers", function);
  Spec spec = shard.spec();
  spec.init = function == kUniform ? MVD_INIT_UNIFORM : MVD_INIT_NORMAL;
  spec.init_a = arguments[0].number;
  spec.init_b = arguments[1].number;
  spec.seed = seed;
  spec.generator = Spec::Generator::kVersion2;
  check_initial_values(shard.name(), spec);
  rewrite.rounding = Rounding::kNearest;
  rewrite.compute = [spec](const Cells& cells, const Mapper::Inputs& /*none*/, std::byte* out) {
    for_each_row(spec, cells, out, [&](const Cells& row, std::byte* values) {
      fill_initial_columns(spec, id_in_table(spec, row.id), row.column, row.count, values);
    });
  };
}

void plan_diagonal(const Shard& shard, const mvd_rows& rows, std::size_t arguments,
                   Rewrite& rewrite, const Caller& caller) {
  const std::uint64_t cols = shard.spec().cols;
  if (arguments != 1 || rewrite.shape == Rewrite::kColumns)
    fail(MVD_INVALID, "'{}' takes one argument, and no columns", kDiagonalFunction);
  check_has_diagonal(shard);
  rewrite.shape = Rewrite::kDiagonal;
  if (rows.form == MVD_ROWS_ALL && !shard.is_keyed())
    rewrite.rows = Selection(shard, mvd_range(0, std::min(shard.spec().rows, cols)), caller);
  // A shard numbers its rows afresh; run_rewrite() checks each one's column.
  if (shard.spec().share.shards == 1) checked_columns(shard, rewrite.rows.all());
}

}  // namespace

void check_copied_values(const Schema& table, std::string_view function,
                         std::span<const mvd_argument> arguments) {
  if (!table.spec().is_narrow() || (function != "copy" && function != kDiagonalFunction)) return;
  for (const mvd_argument& given : arguments) {
    const auto number = static_cast<float>(given.number);
    if (given.form == MVD_ARGUMENT_NUMBER) check_fit(table, {&number, 1});
    if (given.form == MVD_ARGUMENT_VALUES && given.type == MVD_F32 &&
        !is_null_or_misaligned(given.values, sizeof(float)))
      check_fit(table, {static_cast<const float*>(given.values), given.count});
  }
}

void update_rows(const Shard& shard, std::string_view function, const mvd_rows& rows,
                 std::span<const mvd_argument> arguments, const mvd_update_options& options,
                 const Caller& caller, unsigned threads) {
  Rewrite rewrite{Selection(shard, rows, caller), rows.form != MVD_ROWS_ALL};
  std::optional<Columns> columns;
  if (options.columns.form != MVD_ROWS_ALL) {
    rewrite.shape = Rewrite::kColumns;
    rewrite.columns = &columns.emplace(shard, options.columns);
  }
  if (function == kUniform || function == kNormal) {
    plan_random(shard, function, arguments, options.seed, rewrite);
    return run_rewrite(shard, rewrite, caller, threads);
  }
  if (function == kDiagonalFunction) plan_diagonal(shard, rows, arguments.size(), rewrite, caller);
  const Mapper& mapper = find_function(mappers(), function == kDiagonalFunction ? "copy" : function,
                                       {kDiagonalFunction, kUniform, kNormal});
  const Mapper::Map map = mapper.maps[shard.spec().type];
  if (map == nullptr) {
    fail(MVD_INVALID, "table '{}' holds {}, and '{}' needs f32 or f64", shard.name(),
         type_name(shard.spec().type), function);
  }
  if (mapper.name == "copy") rewrite.rounding = Rounding::kNearest;
  check_copied_values(shard, function, arguments);
  const std::size_t least = mapper.name == "copy" ? 1 : mapper.inputs - 1;
  if (arguments.size() < least || arguments.size() > mapper.inputs) {
    fail(MVD_INVALID, "'{}' takes {}{} argument(s), but got {}", function,
         least < mapper.inputs ? fmt::format("{} or ", least) : "", mapper.inputs,
         arguments.size());
  }
  if (arguments.size() < mapper.inputs) rewrite.inputs.emplace_back(rewrite.rows);
  for (const mvd_argument& argument : arguments)
    rewrite.inputs.push_back(checked_input(shard, rewrite, argument, caller));
  if (const double* const t = std::get_if<double>(&rewrite.inputs.back());
      function == "soft_threshold" && t != nullptr && !(*t >= 0))
    fail(MVD_INVALID, "a soft threshold must be zero or more, not {}", *t);
  rewrite.compute = [map](const Cells& cells, const Mapper::Inputs& in, std::byte* out) {
    map(in, out, cells.count);
  };
  run_rewrite(shard, rewrite, caller, threads);
}

void transform_rows(const Shard& shard, const mvd_rows& rows, mvd_type type,
                    const RowWriter& writer, const Caller& caller) {
  shard.check_type(type);
  Rewrite rewrite{Selection(shard, rows, caller), rows.form != MVD_ROWS_ALL};
  rewrite.by_single_rows = true;
  rewrite.inputs.emplace_back(rewrite.rows);
  rewrite.compute = [&](const Cells& cells, const Mapper::Inputs& in, std::byte* out) {
    std::memcpy(out, in[0], cells.count * element_bytes(type));
    writer(cells.id, cells.column, out, cells.count);
  };
  run_rewrite(shard, rewrite, caller, 1);
}

}  // namespace mvd::core
