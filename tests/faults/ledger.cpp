#include "faults/ledger.h"

#include <gtest/gtest.h>

#include <cmath>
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

}  // namespace mvd::test
