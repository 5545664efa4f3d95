#include "faults/ledger.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>
#include <vector>

namespace mvd::test {
namespace {

constexpr std::size_t kLedgerCols = 40 * Ledger::kWriters;

std::int64_t key_of(std::size_t writer, std::size_t row) {
  return static_cast<std::int64_t>(writer * Ledger::kRows + row);
}

void for_each_count(const auto& visit) {
  for (std::size_t writer = 0; writer < Ledger::kWriters; ++writer) {
    for (std::size_t use = 0; use < Ledger::kUses; ++use) {
      for (std::size_t row = 0; row < Ledger::kRows; ++row) visit(writer, use, row);
    }
  }
}

// AdaGrad's weight after n gradients of 1, which is minus the sum of 1 / sqrt(k) up to n. From 64
// on, Euler and Maclaurin's formula is within 2e-9 of it.
double weight_after(double n) {
  constexpr double kZetaOfAHalf = -1.4603545088095868;
  if (n >= 64) return -kZetaOfAHalf - std::sqrt(n) * (2 + 1 / (2 * n) - 1 / (24 * n * n));
  double weight = 0;
  for (int k = 1; k <= n; ++k) weight -= 1 / std::sqrt(k);
  return weight;
}

using Numbers = std::vector<std::uint64_t>;

Numbers numbers_from(std::uint64_t first, std::uint64_t count) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

// The ledgers of growth and churn know keys only by number.
TableSpec keyed_spec(std::uint64_t cols, KeyType type) {
  return {.kind = Kind::keyed, .cols = cols, .type = Type::i64, .key_type = type};
}

// Strings take from no cell to three.
struct Keys {
  Keys(const Table& table, Numbers given) : numbers(std::move(given)) {
    const bool has_strings = table.spec().key_type == KeyType::string;
    for (std::uint64_t& number : numbers) {
      if (has_strings) strings.push_back(std::string(number % 100, '-') + std::to_string(number));
      number *= 0x9e3779b97f4a7c15;  // odd, so none collide
    }
  }
  operator Rows() const { return strings.empty() ? Rows(numbers) : Rows(strings); }

  Numbers numbers;
  std::vector<std::string> strings;
};

std::size_t count_listed(const Table& table) {
  return table.spec().key_type == KeyType::string ? table.keys<std::string>().size()
                                                  : table.keys().size();
}

// A row starts with the stamp of its write, and every other cell depends on that and on its key.
std::int64_t cell_of(std::uint64_t number, std::uint64_t stamp, std::uint64_t col) {
  return static_cast<std::int64_t>(stamp + col * (2 * number + 1));
}

std::vector<std::int64_t> rows_of(const Table& table, const Numbers& numbers, std::uint64_t stamp) {
  const std::uint64_t cols = table.cols();
  std::vector<std::int64_t> rows(numbers.size() * cols);
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    for (std::uint64_t col = 0; col < cols; ++col)
      rows[i * cols + col] = cell_of(numbers[i], stamp, col);
  }
  return rows;
}

// The stamp of each key, or 0 if it is absent. Expects each row to be whole, and its key's own.
Numbers read_stamps(const Table& table, const Numbers& numbers) {
  const std::uint64_t cols = table.cols();
  std::vector<std::int64_t> rows(numbers.size() * cols);
  std::vector<std::uint8_t> found(numbers.size());
  table.find(Keys(table, numbers), rows, found);
  Numbers stamps(numbers.size());
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    stamps[i] = found[i] != 0 ? rows[i * cols] : 0;
    for (std::uint64_t col = 0; col < cols; ++col) {
      if (rows[i * cols + col] == (found[i] != 0 ? cell_of(numbers[i], stamps[i], col) : 0))
        continue;
      ADD_FAILURE() << "key number " << numbers[i] << " has a torn row, or another key's";
      return stamps;
    }
  }
  return stamps;
}

constexpr std::uint64_t kKeysInACall = 8;
// Together, enough for each stripe to split its buckets three times.
constexpr std::uint64_t kFreshKeysEach = 16'384;
// Fresh keys are added and not set, so a row that is added to twice, or is not clean, shows.
constexpr std::uint64_t kFreshStamp = 1;

std::string generation_name(std::uint64_t generation) {
  return "grows" + std::to_string(generation);
}

Table ensure_generation(const Session& session, std::uint64_t generation) {
  return session.ensure(generation_name(generation),
                        keyed_spec(12, generation % 3 == 1 ? KeyType::string : KeyType::integer));
}

// The number of the writer's next key, after so many in all tables.
std::uint64_t fresh_number(std::size_t writer, std::uint64_t keys) {
  return (keys / kFreshKeysEach * Ledger::kWriters + writer) * kFreshKeysEach +
         keys % kFreshKeysEach;
}

void expect_fresh_keys(const Table& table, const Numbers& numbers) {
  const Numbers stamps = read_stamps(table, numbers);
  for (std::size_t i = 0; i < numbers.size(); ++i)
    ASSERT_EQ(stamps[i], kFreshStamp) << "key number " << numbers[i] << " was acknowledged";
}

}  // namespace

Ledger::Tables Ledger::ensure_tables(const Session& session) {
  return {
      session.ensure("adds", {.rows = kRows, .cols = kLedgerCols, .type = Type::f64}),
      session.ensure("steps", {.rows = kRows,
                               .cols = kLedgerCols,
                               .type = Type::f64,
                               .optimizer = {"adagrad", {{"lr", 1}, {"eps", 1e-30}}}}),
      session.ensure(
          "keys",
          {.kind = Kind::keyed, .rows = kRows * kWriters, .cols = kLedgerCols, .type = Type::f64})};
}

Ledger::Counts Ledger::read(const Tables& tables) {
  std::array<std::vector<double>, kUses> values;
  for (std::vector<double>& each : values) each.resize(kRows * kLedgerCols);
  values[kKeys].resize(kWriters * kRows * kLedgerCols);
  std::vector<double> weights = values[kSteps];
  std::vector<double> later = values[kSteps];
  tables[kAdds].get(values[kAdds]);
  tables[kKeys].get(Rows::range(0, kWriters * kRows), values[kKeys]);
  tables[kSteps].get_state("sum", Rows::all(), values[kSteps]);
  tables[kSteps].get(weights);
  tables[kSteps].get_state("sum", Rows::all(), later);

  Counts counts{};
  for_each_count([&](std::size_t writer, std::size_t use, std::size_t row) {
    const std::size_t first = (use == kKeys ? key_of(writer, row) : row) * kLedgerCols + writer;
    const double* const cells = &values[use][first];
    counts[writer][use][row] = static_cast<std::int64_t>(*cells);
    for (std::size_t col = 0; col < kLedgerCols; col += kWriters) {
      if (cells[col] != *cells || (use == kSteps && weights[first + col] != weights[first]))
        FAIL() << "row " << row << " of table " << use << " is torn";
    }
    if (use == kSteps && later[first] == *cells) {
      EXPECT_NEAR(weights[first], weight_after(*cells), 1e-6)
          << "the state does not go with the row";
    }
  });
  return counts;
}

void Ledger::write(const Tables& tables, std::size_t writer, std::mt19937_64& random) {
  const std::size_t use = random() % kUses;
  const bool erases = use == kKeys && random() % 2 == 0;
  std::vector<std::int64_t> ids;
  std::vector<Entry*> touched;
  for (std::size_t row = random() % kRows; row < kRows; row += 1 + random() % 4) {
    ids.push_back(use == kKeys ? key_of(writer, row) : static_cast<std::int64_t>(row));
    Entry& entry = *touched.emplace_back(&entries_[writer][use][row]);
    entry.attempted = erases ? 0 : entry.acknowledged + 1;
  }
  static const std::vector<double> kOnes = [] {
    std::vector<double> ones(kRows * kLedgerCols + kWriters);
    for (std::size_t at = kWriters - 1; at < ones.size(); at += kWriters) ones[at] = 1;
    return ones;
  }();
  const std::span values(&kOnes[kWriters - 1 - writer], ids.size() * kLedgerCols);
  if (erases) {
    tables[use].erase(ids);
  } else if (use == kSteps) {
    tables[use].step(ids, values);
  } else if (random() % 4 == 0) {
    update_rows(tables[use], "add", ids, {Argument::values(values)});
  } else {
    tables[use].add(ids, values);
  }
  for (Entry* entry : touched) entry->acknowledged = entry->attempted.load();
}

int Ledger::settle(const Counts& found, std::size_t writer) {
  int unacknowledged = 0;
  for_each_count([&](std::size_t whose, std::size_t use, std::size_t row) {
    if (whose != writer) return;
    Entry& entry = entries_[writer][use][row];
    const std::int64_t count = found[writer][use][row];
    EXPECT_TRUE(count == entry.acknowledged || count == entry.attempted)
        << "row " << row << " of table " << use << " has " << count << ", and "
        << entry.acknowledged << " were acknowledged";
    unacknowledged += count != entry.acknowledged ? 1 : 0;
    entry.acknowledged = entry.attempted = count;
  });
  return unacknowledged;
}

Ledger::Counts Ledger::acknowledged() const {
  Counts counts{};
  for_each_count([&](std::size_t writer, std::size_t use, std::size_t row) {
    counts[writer][use][row] = entries_[writer][use][row].acknowledged;
  });
  return counts;
}

void Ledger::expect_between(const Counts& least, const Counts& found) const {
  for_each_count([&](std::size_t writer, std::size_t use, std::size_t row) {
    if (use == kKeys) return;
    EXPECT_GE(found[writer][use][row], least[writer][use][row]);
    EXPECT_LE(found[writer][use][row], entries_[writer][use][row].attempted);
  });
}

void GrowthLedger::write(const Session& session, Handle& handle, std::size_t writer,
                         std::mt19937_64& random) {
  constexpr std::uint64_t kMostTables = 3;
  const std::uint64_t keys = acknowledged_[writer];
  const std::uint64_t generation = keys / kFreshKeysEach;
  if (generation >= retired_ + kMostTables) return;
  if (!handle.table || handle.generation != generation)
    handle = {generation, ensure_generation(session, generation)};
  const Table& table = *handle.table;
  const std::uint64_t next = fresh_number(writer, keys);
  if (const std::uint64_t earlier = keys % kFreshKeysEach; earlier > 0) {
    const std::uint64_t back = kKeysInACall + random() % (earlier - kKeysInACall + 1);
    expect_fresh_keys(table, numbers_from(next - back, kKeysInACall));
  }
  const Numbers numbers = numbers_from(next, kKeysInACall);
  table.add(Keys(table, numbers), rows_of(table, numbers, kFreshStamp));
  acknowledged_[writer] = keys + kKeysInACall;
}

int GrowthLedger::settle(const Session& session, std::size_t writer) {
  const std::uint64_t keys = acknowledged_[writer];
  const Table table = ensure_generation(session, keys / kFreshKeysEach);
  const std::uint64_t next = fresh_number(writer, keys);
  const std::uint64_t earlier = std::min(keys % kFreshKeysEach, 8 * kKeysInACall);
  expect_fresh_keys(table, numbers_from(next - earlier, earlier));
  const Numbers last_call = numbers_from(next, kKeysInACall);
  const auto found = std::ranges::count(read_stamps(table, last_call), kFreshStamp);
  EXPECT_EQ(table.erase(Keys(table, last_call)), found);
  return static_cast<int>(found);
}

void GrowthLedger::retire_tables(const Session& session) {
  constexpr std::uint64_t kKeys = Ledger::kWriters * kFreshKeysEach;
  const auto has_left = [&](std::uint64_t keys) { return keys / kFreshKeysEach > retired_; };
  for (; std::ranges::all_of(acknowledged_, has_left); ++retired_) {
    const Table table = session.open(generation_name(retired_));
    expect_fresh_keys(table, numbers_from(retired_ * kKeys, kKeys));
    EXPECT_EQ(table.key_count(), kKeys);
    EXPECT_EQ(count_listed(table), kKeys);
    session.remove(generation_name(retired_));
  }
}

Table ChurnLedger::ensure_table(const Session& session) {
  TableSpec spec = keyed_spec(40, KeyType::string);
  spec.evict = Evict{.max_keys = kMaxKeys};
  return session.ensure(kName, spec);
}

void ChurnLedger::write(const Table& table, std::size_t writer, std::mt19937_64& random) {
  const Numbers numbers =
      numbers_from(writer * kKeysEach + random() % (kKeysEach - kKeysInACall + 1), kKeysInACall);
  const Numbers found = read_stamps(table, numbers);
  const std::uint64_t stamp = random() % 8 == 0 ? 0 : random() | 1;
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    Entry& entry = entries_[numbers[i]];
    ASSERT_TRUE(found[i] == 0 || found[i] == entry.acknowledged)
        << "key number " << numbers[i] << " has the row of an earlier write";
    entry.attempted = stamp;
  }
  if (stamp == 0) {
    table.erase(Keys(table, numbers));
  } else {
    table.set(Keys(table, numbers), rows_of(table, numbers, stamp));
  }
  for (const std::uint64_t number : numbers) entries_[number].acknowledged = stamp;
}

int ChurnLedger::settle(const Table& table, std::size_t writer) {
  const Numbers numbers = numbers_from(writer * kKeysEach, kKeysEach);
  const Numbers found = read_stamps(table, numbers);
  int unacknowledged = 0;
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    Entry& entry = entries_[numbers[i]];
    if (found[i] != 0 && found[i] != entry.acknowledged) {
      EXPECT_EQ(found[i], entry.attempted) << "key number " << numbers[i];
      ++unacknowledged;
    }
    entry.acknowledged = entry.attempted = found[i];
  }
  return unacknowledged;
}

// It looks up every key that there can be, and so relies on no count of the table's own.
std::uint64_t ChurnLedger::count_whole_rows(const Table& table) {
  const Numbers stamps =
      read_stamps(table, numbers_from(0, Ledger::kWriters * kKeysEach + kMaxKeys + kKeysInACall));
  return stamps.size() - std::ranges::count(stamps, 0U);
}

void ChurnLedger::expect_all_rows(const Table& table) {
  const std::uint64_t held = count_whole_rows(table);
  ASSERT_LE(held, kMaxKeys);
  EXPECT_EQ(table.key_count(), held);
  EXPECT_EQ(count_listed(table), held);
  const Numbers more = numbers_from(Ledger::kWriters * kKeysEach, kMaxKeys - held + kKeysInACall);
  table.set(Keys(table, more), rows_of(table, more, 1));
  EXPECT_EQ(count_whole_rows(table), kMaxKeys);
  table.erase(Keys(table, more));
}

}  // namespace mvd::test
