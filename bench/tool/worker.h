// One worker process, and the memory in which all of them keep score.
#pragma once

#include <pthread.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <span>

#include "plan.h"

namespace mvd::bench {

// The tables that a worker opens. The twin is alike but hogwild, so that bare loops can write to
// it.
inline constexpr const char* kMeasured = "measured";
inline constexpr const char* kTwin = "twin";

enum Verb : std::uint8_t { kGet, kAdd, kVerbs };
// The machine's limit is the fastest of those on the twin.
enum Way : std::uint8_t { kByCalls, kTwinByCalls, kBare, kWays };

// The ways take turns, so that they meet the same noise. A last round times single calls.
inline constexpr int kRounds = 5;

struct Turn {
  std::atomic<std::uint64_t> rows = 0;
  std::atomic<std::int64_t> start = INT64_MAX;  // in nanoseconds: the earliest worker's
  std::atomic<std::int64_t> end = 0;            // and the latest's
};

struct Score {
  static constexpr std::size_t kBinsPerOctave = 32;
  static constexpr std::size_t kBins = 40 * kBinsPerOctave;

  std::array<Turn, kRounds> turns;
  std::array<std::atomic<std::uint64_t>, kBins> calls_by_time = {};  // from one nanosecond up
};

struct Board {
  pthread_barrier_t barrier;
  std::array<std::array<Score, kWays>, kVerbs> scores;
  std::atomic<bool> has_failed = false;
  std::array<char, 1024> failure = {};  // of the first to fail
};

// Adds to `added` how often it has added one to each row of the measured table.
void work(const Case& trial, unsigned worker, double seconds, Board& board,
          std::span<std::uint32_t> added);

// The private memory that it takes.
std::uint64_t worker_bytes(const Case& trial);

}  // namespace mvd::bench
