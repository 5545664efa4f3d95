// What the fault suite's writers have been promised, and the check of tables against it.
#pragma once

#include <mvd/mvd.hpp>

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <random>

namespace mvd::test {

// Every writer changes whole rows, but counts only in columns of its own, which lie all along the
// row. In the keyed table it has keys of its own, which it inserts and erases.
class Ledger {
 public:
  static constexpr std::size_t kWriters = 3;
  enum Use : std::size_t { kAdds, kSteps, kKeys, kUses };
  static constexpr std::size_t kRows = 12;
  using Tables = std::array<Table, kUses>;
  using Counts = std::array<std::array<std::array<std::int64_t, kRows>, kUses>, kWriters>;

  static Tables ensure_tables(const Session& session);

  // Expects no row to be torn, and its state to go with it.
  static Counts read(const Tables& tables);

  // One random call, with what it may and then must have done written down.
  void write(const Tables& tables, std::size_t writer, std::mt19937_64& random);

  // For a writer that has ended: expects each count to be what was acknowledged, or what its last
  // call would have made it. Returns how many show that call.
  int settle(const Counts& found, std::size_t writer);

  [[nodiscard]] Counts acknowledged() const;
  // For counts that only grow.
  void expect_between(const Counts& least, const Counts& found) const;

 private:
  struct Entry {
    std::atomic<std::int64_t> acknowledged;
    std::atomic<std::int64_t> attempted;
  };
  std::array<std::array<std::array<Entry, kRows>, kUses>, kWriters> entries_;
};

// Writers insert fresh keys of their own into a table with no capacity. A table grows most often
// while it is small, so each takes a fixed number of keys, and is then checked whole and removed
// while the next one fills.
class GrowthLedger {
 public:
  // A process's own handle on the table that it is filling.
  struct Handle {
    std::uint64_t generation = 0;
    std::optional<Table> table;
  };

  // Reads back some of the writer's keys, and inserts more.
  void write(const Session& session, Handle& handle, std::size_t writer, std::mt19937_64& random);

  // For a writer that has ended: expects its latest keys, and of its last call whole rows or none.
  // Erases those for its successor to insert again, and returns how many there were.
  int settle(const Session& session, std::size_t writer);

  // Expects the tables that are complete to have just the keys that were acknowledged.
  void retire_tables(const Session& session);
  [[nodiscard]] std::uint64_t retired() const { return retired_; }

 private:
  std::array<std::atomic<std::uint64_t>, Ledger::kWriters> acknowledged_;  // keys, in all tables
  std::atomic<std::uint64_t> retired_;
};

// Writers set and erase keys of their own, far more than the table may hold, and so evict each
// other's. Any key may be absent, but one that is there has the row of its latest write.
class ChurnLedger {
 public:
  static constexpr const char* kName = "evicts";
  static constexpr std::uint64_t kMaxKeys = 700;  // enough that victims come from a sample

  static Table ensure_table(const Session& session);

  // Reads back some of the writer's keys, and sets or erases them.
  void write(const Table& table, std::size_t writer, std::mt19937_64& random);

  // For a writer that has ended. Returns how many rows show its last call.
  int settle(const Table& table, std::size_t writer);

  // With no writer at work: expects the table to fill to exactly its bound, so no row is lost.
  static void expect_all_rows(const Table& table);

  // Expects each row to be whole and its key's own, and returns how many there are.
  static std::uint64_t count_whole_rows(const Table& table);

 private:
  static constexpr std::uint64_t kKeysEach = 1024;

  // The stamps of writes, or 0 for an erasure.
  struct Entry {
    std::atomic<std::uint64_t> acknowledged;
    std::atomic<std::uint64_t> attempted;
  };
  std::array<Entry, Ledger::kWriters * kKeysEach> entries_;
};

}  // namespace mvd::test
