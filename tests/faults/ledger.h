// What the fault suite's writers have been promised, and the check of tables against it.
#pragma once

#include <mvd/mvd.hpp>

#include <array>
#include <atomic>
#include <cstdint>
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

}  // namespace mvd::test
