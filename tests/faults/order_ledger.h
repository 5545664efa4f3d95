#pragma once

#include <mvd/mvd.hpp>

#include <array>
#include <atomic>
#include <cstdint>

#include "faults/ledger.h"

namespace mvd::test {

// Each writer takes numbered turns. In a turn it sets the next row of its ring in a matrix, inserts
// the turn as a key, and erases the key of a lap before. So the latest turn says what all else must
// be, in any state that the tables have had.
class OrderLedger {
 public:
  static constexpr const char* kRings = "rings";
  static constexpr const char* kTurns = "turns";
  using Tables = std::array<Table, 2>;

  static Tables ensure_tables(const Session& session);
  // A successor of the writer repeats the turn that it was killed in.
  void write(const Tables& tables, std::size_t writer);
  static void expect_one_instant(const Model& model);

 private:
  std::array<std::atomic<std::int64_t>, Ledger::kWriters> finished_;
};

}  // namespace mvd::test
