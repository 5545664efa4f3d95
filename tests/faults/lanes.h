#pragma once

#include <mvd/mvd.hpp>

#include <array>
#include <atomic>
#include <cstdint>
#include <random>

#include "faults/ledger.h"

namespace mvd::test {

// Each writer counts in a lane of rows that spans all shards. A call whose outcome is unknown may
// yet arrive, so the writer then leaves that lane, and every lane has one such call at most.
class Lanes {
 public:
  static Table ensure_table(const Session& session);

  // Begins with a new lane if the writer's last call did not return.
  void write(const Table& table, std::size_t writer, std::mt19937_64& random);
  void check_all(const Table& table) const;

  [[nodiscard]] std::int64_t acknowledged(std::size_t writer) const {
    return writers_[writer].total;
  }
  [[nodiscard]] std::int64_t calls_in_doubt() const;

 private:
  static constexpr std::int64_t kLanes = 256;
  struct Lane {
    std::atomic<std::int64_t> begun;
    std::atomic<std::int64_t> ended;
  };
  struct Writer {
    std::atomic<std::int64_t> lane;  // it only rises, and is taken modulo kLanes
    std::atomic<std::int64_t> total;
    std::array<Lane, kLanes> lanes;
  };

  void check(const Table& table, std::size_t writer, std::int64_t lane) const;

  std::array<Writer, Ledger::kWriters> writers_;
};

}  // namespace mvd::test
