#include "cluster/sharded_functions.h"

#include <unordered_set>

#include "base/buffer.h"
#include "base/text.h"
#include "ops/functions/kernels.h"
#include "ops/functions/selection.h"
#include "store/sharding.h"

namespace mvd::core {
namespace {

constexpr std::uint64_t kFetchedBytes = 4 << 20;
constexpr Part kSameRows{Part::kSameRows};

Selection select_rows(const ShardedTable& table, const mvd_rows& rows) {
  return {table, rows, [&] { return table.sorted_keys(); }};
}

bool is_same_selection(const mvd_rows& a, const mvd_rows& b) {
  return a.form == b.form && a.count == b.count && a.first == b.first && a.ids == b.ids;
}

std::uint64_t rows_fetched_at_once(const ShardedTable& table) {
  return kFetchedBytes / table.layout().row_bytes + 1;
}

RowCopies fetch_rows(const ShardedTable& table, const mvd_rows& rows) {
  return {table, rows, [&](const Call& call) { table.run(table.plan(call)); }};
}

class ShardedReduction {
 public:
  ShardedReduction(const ShardedTable& table, std::string_view function, const mvd_rows& rows,
                   const mvd_rows* others)
      : table_(table),
        reducer_(checked_reducer(function, others)),
        rows_(rows),
        others_(others != nullptr && !is_same_selection(rows, *others) ? others : nullptr),
        model_{Op::kReduce,
               {},
               {Part::rows(rows), Part{}, Part::text(function),
                reducer_.is_paired ? kSameRows : Part{}}},
        partials_(table.shards(), reducer_.of_nothing) {}

  // Stores each pair's result if there is a place for them, and else returns the total.
  double run(const std::span<double>* results) {
    if (table_.is_keyed() && rows_.form == MVD_ROWS_ALL && others_ == nullptr &&
        results == nullptr) {
      for (const std::uint64_t number : table_.run_on_all(model_)) take(0, number);
    } else {
      run_on_selection(results);
    }
    Partial total = reducer_.of_nothing;
    for (const Partial partial : partials_) total = reducer_.merged(total, partial);
    return reducer_.finished(total);
  }

 private:
  void take(std::size_t shard, std::uint64_t number) {
    const Partial result = std::bit_cast<double>(number);
    partials_[shard] =
        reducer_.merged(partials_[shard], reducer_.takes_root ? result * result : result);
  }

  void run_on_selection(const std::span<double>* results) {
    const Selection xs = select_rows(table_, rows_);
    const Selection ys = others_ != nullptr ? select_rows(table_, *others_) : xs;
    xs.check_pairs_with(ys, table_);
    if (results != nullptr) xs.check_results(results->size(), table_);
    if (others_ != nullptr && table_.shards() > 1)
      return fold_fetched(xs, ys, results != nullptr ? results->data() : nullptr);
    ShardedTable::Dealing dealing{model_, xs.all()};
    if (others_ != nullptr) {
      dealing.model.parts[3] = Part::rows(ys.all());
      dealing.piece_bytes = ShardedTable::kUncut;
    }
    if (results != nullptr) {
      dealing.flows.push_back(
          {1,
           Part::kOutput,
           {RowArray{reinterpret_cast<std::byte*>(results->data()), sizeof(double)}}});
    } else {
      dealing.take = [&](std::size_t shard, std::uint64_t number) { take(shard, number); };
    }
    table_.run(dealing);
  }

  void fold_fetched(const Selection& xs, const Selection& ys, double* results) {
    const std::size_t size = element_bytes(table_.spec().type);
    const std::uint64_t cols = table_.spec().cols;
    const Reducer::Fold fold = reducer_.folds[table_.spec().type];
    for (std::uint64_t first = 0, some = 0; first < xs.count(); first += some) {
      some = std::min(rows_fetched_at_once(table_), xs.count() - first);
      const RowCopies x = fetch_rows(table_, xs.slice(first, some));
      const RowCopies y = fetch_rows(table_, ys.slice(first, some));
      for (std::uint64_t i = 0; i < some; ++i) {
        const RowCopies& other = xs[first + i] == ys[first + i] ? x : y;
        Partial pair = reducer_.of_nothing;
        for (std::uint64_t at = 0; at < cols; at += kTileBytes) {
          pair = reducer_.merged(
              pair, fold(x[i] + at * size, other[i] + at * size, std::min(kTileBytes, cols - at)));
        }
        if (results != nullptr) results[first + i] = reducer_.finished(pair);
        partials_[0] = reducer_.merged(partials_[0], pair);
      }
    }
  }

  const ShardedTable& table_;
  const Reducer& reducer_;
  const mvd_rows rows_;
  const mvd_rows* const others_;  // null if each row is paired with itself
  const Request model_;
  std::vector<Partial> partials_;  // by shard, so that the order of replies does not matter
};

class ShardedUpdate {
 public:
  ShardedUpdate(const ShardedTable& table, std::string_view function, const mvd_rows& rows,
                std::span<const mvd_argument> arguments, const mvd_update_options& options)
      : table_(table),
        given_(rows),
        arguments_(arguments),
        is_diagonal_(function == kDiagonalFunction),
        columns_(checked_columns(table, options.columns)),
        model_{Op::kUpdate,
               {options.seed},
               {Part::rows(rows), Part::rows(options.columns), Part::text(function)}} {
    check_name("name of the function", function);
    if (arguments.size() > Mapper::kMostInputs)
      fail(MVD_INVALID, "no function takes {} arguments", arguments.size());
    for (const mvd_argument& argument : arguments) {
      if (argument.form < MVD_ARGUMENT_NUMBER || argument.form > MVD_ARGUMENT_VALUES)
        fail(MVD_INVALID, "an argument has the unknown form {}", argument.form);
      model_.parts.push_back(argument.form == MVD_ARGUMENT_NUMBER ? Part::number(argument.number)
                                                                  : kSameRows);
    }
  }

  void run() {
    const auto needs_no_order = [&](const mvd_argument& argument) {
      return argument.form == MVD_ARGUMENT_NUMBER ||
             (argument.form == MVD_ARGUMENT_ROWS && is_same_selection(argument.rows, given_));
    };
    if (table_.is_keyed() && given_.form == MVD_ROWS_ALL && !is_diagonal_ &&
        std::ranges::all_of(arguments_, needs_no_order)) {
      table_.run_on_all(model_);
      return;
    }
    check_range_fits();
    const bool is_whole_diagonal =
        is_diagonal_ && given_.form == MVD_ROWS_ALL && !table_.is_keyed();
    const Selection rows = select_rows(
        table_, is_whole_diagonal ? mvd_range(0, std::min(table_.spec().rows, table_.spec().cols))
                                  : given_);
    if (is_diagonal_) checked_columns(table_, rows.all());
    for (std::size_t k = 0; k < arguments_.size(); ++k) {
      const mvd_argument& argument = arguments_[k];
      if (argument.form == MVD_ARGUMENT_VALUES) {
        table_.check_buffer({Verb::kSet, {}, argument.type, values_of(argument), argument.count},
                            table_.spec().type, rows.count(), width());
      } else if (!needs_no_order(argument)) {
        rows.check_pairs_with(sources_.emplace_back(k, select_rows(table_, argument.rows)).second,
                              table_);
      }
    }
    for (std::uint64_t first = 0, count = 0; first < rows.count(); first += count) {
      count = sources_.empty() || table_.shards() == 1 ? rows.count() : wave_from(rows, first);
      run_wave(rows, first, count);
    }
  }

 private:
  static std::byte* values_of(const mvd_argument& argument) {
    return static_cast<std::byte*>(const_cast<void*>(argument.values));
  }
  // Before its keys are spelled out.
  void check_range_fits() const {
    if (!table_.is_keyed() || given_.form != MVD_ROWS_RANGE) return;
    const auto shards = static_cast<std::uint32_t>(table_.shards());
    if (given_.count > shards * shard_spec(table_.spec(), 0, shards, 0).rows)
      fail(MVD_FULL, "table '{}' has no room for {} keys", table_.name(), given_.count);
  }
  [[nodiscard]] std::uint64_t width() const { return is_diagonal_ ? 1 : columns_.count; }

  // How many rows can have their sources fetched first: none of those is changed by an earlier one
  // of them, and each argument is the row itself for all or for none.
  [[nodiscard]] std::uint64_t wave_from(const Selection& rows, std::uint64_t first) const {
    const std::uint64_t most =
        is_diagonal_ ? 1 : std::min(rows_fetched_at_once(table_), rows.count() - first);
    std::unordered_set<std::uint64_t> changed;
    for (std::uint64_t at = first; at < first + most; changed.insert(rows[at++])) {
      for (const auto& [k, source] : sources_) {
        const bool is_own = source[at] == rows[at];
        if (is_own != (source[first] == rows[first]) || (!is_own && changed.contains(source[at])))
          return at - first;
      }
    }
    return most;
  }

  void run_wave(const Selection& rows, std::uint64_t first, std::uint64_t count) const {
    const mvd_type type = table_.spec().type;
    const std::uint64_t row_bytes = width() * element_bytes(type);
    ShardedTable::Dealing dealing{model_, rows.slice(first, count), {}, kMaxFrameBytes / 4};
    const auto pass = [&](std::size_t k, std::byte* values) {
      dealing.flows.push_back({3 + k, Part::kInput, {RowArray{values, row_bytes}}});
    };
    for (std::size_t k = 0; k < arguments_.size(); ++k) {
      if (arguments_[k].form == MVD_ARGUMENT_VALUES)
        pass(k, values_of(arguments_[k]) + first * row_bytes);
    }
    std::vector<Buffer<std::byte>> fetched;
    for (const auto& [k, source] : sources_) {
      if (table_.shards() == 1) {
        dealing.model.parts[3 + k] = Part::rows(source.all());
        dealing.piece_bytes = ShardedTable::kUncut;
      } else if (source[first] != rows[first]) {
        std::byte* const values = fetched.emplace_back(count * row_bytes).data();
        get_columns(table_, {Verb::kGet, source.slice(first, count), type, values, count * width()},
                    is_diagonal_ ? mvd_range(rows[first], 1) : columns_);
        pass(k, values);
      }
    }
    table_.run(dealing);
  }

  const ShardedTable& table_;
  const mvd_rows given_;
  const std::span<const mvd_argument> arguments_;
  const bool is_diagonal_;
  const mvd_rows columns_;
  Request model_;
  std::vector<std::pair<std::size_t, Selection>> sources_;  // the arguments that are other rows
};

void transform_one_row(const ShardedTable& table, std::uint64_t id, bool skips_if_absent,
                       const RowWriter& writer) {
  const Sharding sharding(table.spec(), table.shards());
  const std::uint64_t cols = table.spec().cols;
  const std::size_t size = element_bytes(table.spec().type);
  const Buffer<std::byte> wanted(cols * size);
  Wait wait(table.cluster().limit());
  for (std::uint64_t done = 0; done < cols;) {
    const RowCopies seen = fetch_rows(table, mvd_range(id, 1));
    if (skips_if_absent && seen.is_absent(0)) return;
    std::copy_n(seen[0], wanted.size(), wanted.data());
    for (std::uint64_t first = done; first < cols; first += kMaxRecordBytes / size)
      writer(id, first, &wanted[first * size], std::min(kMaxRecordBytes / size, cols - first));
    done = table.run_on(sharding.shard_of(id), {Op::kSwap,
                                                {sharding.in_shard(id), done},
                                                {Part{}, Part::input(seen[0], wanted.size()),
                                                 Part::input(wanted.data(), wanted.size())}});
    if (done < cols && wait.expired())
      fail(MVD_TIMEOUT, "waited {} s for a row of table '{}' that is written without pause",
           wait.seconds(), table.name());
  }
}

}  // namespace

double reduce_rows(const ShardedTable& table, std::string_view function, const mvd_rows& rows,
                   const mvd_rows* others) {
  return ShardedReduction(table, function, rows, others).run(nullptr);
}

void reduce_each_row(const ShardedTable& table, std::string_view function, const mvd_rows& rows,
                     const mvd_rows* others, std::span<double> results) {
  ShardedReduction(table, function, rows, others).run(&results);
}

void get_columns(const ShardedTable& table, const Call& call, const mvd_rows& columns) {
  const Selection rows = select_rows(table, call.rows);
  const mvd_rows chosen = checked_columns(table, columns);
  table.check_buffer(call, table.spec().type, rows.count(), chosen.count);
  if (call.count == 0) return;
  table.run(
      {{Op::kGetColumns, {}, {Part{}, Part{}, Part::rows(chosen)}},
       rows.all(),
       {ShardedTable::Flow{
           1, Part::kOutput, {RowArray{call.values, chosen.count * element_bytes(call.type)}}}}});
}

void visit_rows(const ShardedTable& table, const mvd_rows& rows, mvd_type type,
                const RowReader& reader) {
  table.check_type(type);
  visit_selection(table, select_rows(table, rows), rows_fetched_at_once(table), reader,
                  [&](const mvd_rows& some) { return fetch_rows(table, some); });
}

void update_rows(const ShardedTable& table, std::string_view function, const mvd_rows& rows,
                 std::span<const mvd_argument> arguments, const mvd_update_options& options) {
  ShardedUpdate(table, function, rows, arguments, options).run();
}

void transform_rows(const ShardedTable& table, const mvd_rows& rows, mvd_type type,
                    const RowWriter& writer) {
  table.check_type(type);
  const Selection chosen = select_rows(table, rows);
  for (std::uint64_t i = 0; i < chosen.count(); ++i)
    transform_one_row(table, chosen[i], chosen.is_listing(), writer);
}

}  // namespace mvd::core
