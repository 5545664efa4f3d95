// The row functions on a sharded table. Built-in ones run where the rows are; a row that goes with
// one on another shard passes through the caller.
#include <unordered_set>

#include "base/buffer.h"
#include "base/error.h"
#include "base/text.h"
#include "cluster/fan_out.h"
#include "store/sharding.h"
#include "table/copies.h"

namespace mvd::core {
namespace {

void run_by_rows(const ShardedTable& table, const ByRows& operation,
                 const FanOut::Take& take = nullptr) {
  FanOut::run(table, [&](FanOut& shards) { shards.post(operation, take); });
}

void get_columns(const ShardedTable& table, const Call& call, const mvd_rows& columns) {
  const Selection rows = select_rows(table, call.rows);
  const mvd_rows chosen = checked_columns(table, columns);
  table.check_buffer(call, table.spec().type, rows.count(), chosen.count);
  if (call.count == 0) return;
  run_by_rows(table, {rows.all(),
                      {{true, {RowArray{call.values, chosen.count * element_bytes(call.type)}}}},
                      [&](const mvd_rows& own, std::span<std::byte* const> places) {
                        return op::GetColumns{
                            {Verb::kGet, own, call.type, places[0], own.count * chosen.count},
                            chosen};
                      }});
}

class ShardedReduction {
 public:
  ShardedReduction(const ShardedTable& table, const op::Reduce& asked)
      : table_(table),
        asked_(asked),
        reducer_(checked_reducer(asked.function, asked.others ? &*asked.others : nullptr)),
        has_other_rows_(asked.others && !is_same_selection(asked.rows, *asked.others)),
        partials_(table.shards().size(), reducer_.of_nothing) {}

  // Stores each pair's result if there is a place for them, and else returns the total.
  double run() {
    if (table_.is_keyed() && asked_.rows.form == MVD_ROWS_ALL && !has_other_rows_ && !asked_.each) {
      FanOut::run(table_, [&](FanOut& shards) { shards.post_to_all(asked_, take_total()); });
    } else {
      run_on_selection();
    }
    Partial total = reducer_.of_nothing;
    for (const Partial partial : partials_) total = reducer_.merged(total, partial);
    return reducer_.finished(total);
  }

 private:
  FanOut::Take take_total() {
    return [this](std::size_t shard, std::uint64_t number) {
      const Partial result = std::bit_cast<double>(number);
      partials_[shard] =
          reducer_.merged(partials_[shard], reducer_.takes_root ? result * result : result);
    };
  }

  void run_on_selection() {
    const Selection xs = select_rows(table_, asked_.rows);
    const Selection ys = has_other_rows_ ? select_rows(table_, *asked_.others) : xs;
    xs.check_pairs_with(ys, table_);
    if (asked_.each) xs.check_results(asked_.each->size(), table_);
    double* const results = asked_.each ? asked_.each->data() : nullptr;
    if (has_other_rows_ && table_.shards().size() > 1) return fold_fetched(xs, ys, results);

    ByRows by_rows{xs.all(), {}, [&](const mvd_rows& own, std::span<std::byte* const> places) {
                     op::Reduce share{asked_.function, own};
                     if (asked_.others) share.others = has_other_rows_ ? ys.all() : own;
                     if (asked_.each)
                       share.each.emplace(reinterpret_cast<double*>(places[0]), own.count);
                     return share;
                   }};
    if (has_other_rows_) by_rows.piece_bytes = ByRows::kUncut;
    if (asked_.each)
      by_rows.arrays.push_back(
          {true, {RowArray{reinterpret_cast<std::byte*>(results), sizeof(double)}}});
    run_by_rows(table_, by_rows, asked_.each ? nullptr : take_total());
  }

  void fold_fetched(const Selection& xs, const Selection& ys, double* results) {
    const std::size_t size = element_bytes(table_.spec().type);
    const std::uint64_t cols = table_.spec().cols;
    const Reducer::Fold fold = reducer_.folds[table_.spec().type];
    for (std::uint64_t first = 0, some = 0; first < xs.count(); first += some) {
      some = std::min(batch_rows(table_), xs.count() - first);
      const RowCopies x = copy_rows(table_, xs.slice(first, some));
      const RowCopies y = copy_rows(table_, ys.slice(first, some));
      for (std::uint64_t i = 0; i < some; ++i) {
        const RowCopies& other = is_same_key(table_.spec(), xs[first + i], ys[first + i]) ? x : y;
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
  const op::Reduce& asked_;
  const Reducer& reducer_;
  const bool has_other_rows_;      // else each row is paired with itself, if at all
  std::vector<Partial> partials_;  // by shard, so that the order of replies does not matter
};

class ShardedUpdate {
 public:
  ShardedUpdate(const ShardedTable& table, const op::Update& asked)
      : table_(table),
        asked_(asked),
        given_(asked.rows),
        arguments_(asked.arguments),
        is_diagonal_(asked.function == kDiagonalFunction),
        columns_(checked_columns(table, asked.options.columns)) {
    check_name("name of the function", asked.function);
    if (arguments_.size() > Mapper::kMostInputs)
      fail(MVD_INVALID, "no function takes {} arguments", arguments_.size());
    for (const mvd_argument& argument : arguments_) {
      if (argument.form < MVD_ARGUMENT_NUMBER || argument.form > MVD_ARGUMENT_VALUES)
        fail(MVD_INVALID, "an argument has the unknown form {}", argument.form);
    }
  }

  void run() {
    const auto needs_no_order = [&](const mvd_argument& argument) {
      return argument.form == MVD_ARGUMENT_NUMBER ||
             (argument.form == MVD_ARGUMENT_ROWS && is_same_selection(argument.rows, given_));
    };
    if (table_.is_keyed() && given_.form == MVD_ROWS_ALL && !is_diagonal_ &&
        std::ranges::all_of(arguments_, needs_no_order)) {
      return FanOut::run(table_, [&](FanOut& shards) { shards.post_to_all(asked_); });
    }
    check_range_fits();
    check_copied_values(table_, asked_.function, arguments_);
    if (is_diagonal_) check_has_diagonal(table_);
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
    if (rows.count() == 0) check_function();
    for (std::uint64_t first = 0, count = 0; first < rows.count(); first += count) {
      count =
          sources_.empty() || table_.shards().size() == 1 ? rows.count() : wave_from(rows, first);
      run_wave(rows, first, count);
    }
  }

 private:
  static std::byte* values_of(const mvd_argument& argument) {
    return static_cast<std::byte*>(const_cast<void*>(argument.values));
  }
  // Only a shard knows the functions, so one is asked to update no rows.
  void check_function() const {
    const mvd_rows none = mvd_ids64(nullptr, 0);
    std::vector<mvd_argument> arguments(arguments_.begin(), arguments_.end());
    for (mvd_argument& argument : arguments) {
      if (argument.form == MVD_ARGUMENT_ROWS) argument = mvd_of_rows(none);
    }
    table_.shards()[0]->run(op::Update{asked_.function, none, arguments, asked_.options});
  }
  // Before its keys are spelled out.
  void check_range_fits() const {
    if (!table_.is_keyed() || given_.form != MVD_ROWS_RANGE) return;
    const auto shards = static_cast<std::uint32_t>(table_.shards().size());
    const Spec shard = shard_spec(table_.spec(), 0, shards, 0);
    if (given_.count > shards * (shard.grows() || shard.evicts() ? kMaxKeys : shard.rows))
      fail(MVD_FULL, "table '{}' has no room for {} keys", table_.name(), given_.count);
  }
  [[nodiscard]] std::uint64_t width() const { return is_diagonal_ ? 1 : columns_.count; }

  // How many rows can have their sources fetched first: none of those is changed by an earlier one
  // of them, and each argument is the row itself for all or for none.
  [[nodiscard]] std::uint64_t wave_from(const Selection& rows, std::uint64_t first) const {
    const std::uint64_t most =
        is_diagonal_ ? 1 : std::min(batch_rows(table_), rows.count() - first);
    std::unordered_set<std::uint64_t> changed;
    const Spec& spec = table_.spec();
    for (std::uint64_t at = first; at < first + most; changed.insert(word_of(spec, rows[at++]))) {
      for (const auto& [k, source] : sources_) {
        const bool is_own = is_same_key(spec, source[at], rows[at]);
        if (is_own != is_same_key(spec, source[first], rows[first]) ||
            (!is_own && changed.contains(word_of(spec, source[at]))))
          return at - first;
      }
    }
    return most;
  }

  void run_wave(const Selection& rows, std::uint64_t first, std::uint64_t count) const {
    const mvd_type type = table_.spec().type;
    const std::uint64_t row_bytes = width() * element_bytes(type);
    // Each argument is as it was given, one of the arrays, other rows, or else the rows themselves.
    std::vector<mvd_argument> arguments(arguments_.begin(), arguments_.end());
    std::vector<std::size_t> in_arrays;
    std::optional<std::uint64_t> piece_bytes;
    std::vector<ByRows::Array> arrays;
    const auto pass = [&](std::size_t k, std::byte* values) {
      in_arrays.push_back(k);
      arrays.push_back({false, {RowArray{values, row_bytes}}});
    };
    std::vector<bool> is_own(arguments.size());
    for (std::size_t k = 0; k < arguments.size(); ++k) {
      is_own[k] = arguments[k].form == MVD_ARGUMENT_ROWS;
      if (arguments[k].form == MVD_ARGUMENT_VALUES)
        pass(k, values_of(arguments[k]) + first * row_bytes);
    }
    std::vector<Buffer<std::byte>> fetched;
    for (const auto& [k, source] : sources_) {
      is_own[k] =
          table_.shards().size() > 1 && is_same_key(table_.spec(), source[first], rows[first]);
      if (table_.shards().size() == 1) {
        arguments[k] = mvd_of_rows(source.all());
        piece_bytes = ByRows::kUncut;
      } else if (!is_own[k]) {
        std::byte* const values = fetched.emplace_back(count * row_bytes).data();
        get_columns(table_, {Verb::kGet, source.slice(first, count), type, values, count * width()},
                    is_diagonal_ ? mvd_range(rows[first], 1) : columns_);
        pass(k, values);
      }
    }
    const auto make = [&](const mvd_rows& own, std::span<std::byte* const> places) {
      for (std::size_t k = 0; k < arguments.size(); ++k) {
        if (is_own[k]) arguments[k] = mvd_of_rows(own);
      }
      for (std::size_t i = 0; i < places.size(); ++i)
        arguments[in_arrays[i]] = mvd_of_values(type, places[i], own.count * width());
      return op::Update{asked_.function, own, arguments, asked_.options};
    };
    run_by_rows(table_, {rows.slice(first, count), std::move(arrays), make,
                         piece_bytes.value_or(kMaxFrameBytes / 4)});
  }

  const ShardedTable& table_;
  const op::Update& asked_;
  const mvd_rows given_;
  const std::span<const mvd_argument> arguments_;
  const bool is_diagonal_;
  const mvd_rows columns_;
  std::vector<std::pair<std::size_t, Selection>> sources_;  // the arguments that are other rows
};

}  // namespace

void split(FanOut& shards, const op::GetColumns& get) {
  shards.run_alone([&] {
    get_columns(shards.table(), get.call, get.columns);
    return 0;
  });
}

void split(FanOut& shards, const op::Reduce& reduce) {
  shards.run_alone(
      [&] { return std::bit_cast<std::uint64_t>(ShardedReduction(shards.table(), reduce).run()); });
}

void split(FanOut& shards, const op::Update& update) {
  shards.run_alone([&] {
    ShardedUpdate(shards.table(), update).run();
    return 0;
  });
}

}  // namespace mvd::core
