// A keyed table with 10 million random keys, beside a matrix of as many rows. It has that capacity,
// or grows and evicts at that bound. Each iteration times both in turn, so the counter vs_dense
// holds on a noisy machine.
#include <benchmark/benchmark.h>
#include <mvd/mvd.hpp>

#include <random>
#include <span>
#include <vector>

#include "support/timing.h"

namespace {

constexpr std::size_t kKeys = 10'000'000;
constexpr std::size_t kBatch = 1024;
constexpr std::size_t kTurnRows = 512 * kBatch;

enum class KeyedVerb { kGet, kAdd };

class KeyedAndDense {
 public:
  KeyedAndDense(std::size_t cols, bool evicts)
      : keyed_(open("keyed", {.kind = mvd::Kind::keyed,
                              .rows = evicts ? 0 : kKeys,
                              .cols = cols,
                              .evict = evicts ? std::optional(mvd::Evict{kKeys}) : std::nullopt})),
        dense_(open("dense", {.rows = kKeys, .cols = cols})),
        values_(kBatch * cols, 1) {
    for (std::uint64_t& key : keys_) key = random_();
    inserts_per_second_ = kKeys / seconds(keyed_, KeyedVerb::kAdd, keys_);
  }
  KeyedAndDense(const KeyedAndDense&) = delete;
  KeyedAndDense& operator=(const KeyedAndDense&) = delete;
  ~KeyedAndDense() {
    for (const char* name : {"keyed", "dense"}) mvd_remove(session_.handle(), name);
  }

  void compare(benchmark::State& state, KeyedVerb verb) {
    std::vector<std::uint64_t> ids(kTurnRows);
    std::vector<std::uint64_t> keys(kTurnRows);
    std::vector<double> rate;
    std::vector<double> vs_dense;
    while (state.KeepRunning()) {
      for (std::size_t i = 0; i < kTurnRows; ++i) keys[i] = keys_[ids[i] = random_() % kKeys];
      const double time = seconds(keyed_, verb, keys);
      state.SetIterationTime(time);
      rate.push_back(kTurnRows / time);
      vs_dense.push_back(seconds(dense_, verb, ids) / time);
    }
    state.counters["keys/s"] = bench::median(rate);
    state.counters["vs_dense"] = bench::median(vs_dense);
    state.counters["inserts/s"] = inserts_per_second_;
  }

 private:
  mvd::Table open(const char* name, mvd::TableSpec spec) const {
    spec.lifetime = mvd::Lifetime::job;
    return session_.ensure(name, spec);
  }

  double seconds(const mvd::Table& table, KeyedVerb verb, std::span<const std::uint64_t> ids) {
    const std::size_t cols = table.cols();
    return bench::seconds_of([&] {
      for (std::size_t first = 0; first < ids.size(); first += kBatch) {
        const auto some = ids.subspan(first, std::min(kBatch, ids.size() - first));
        const std::span values(values_.data(), some.size() * cols);
        verb == KeyedVerb::kGet ? table.get(some, values) : table.add(some, values);
      }
    });
  }

  const mvd::Session session_ = mvd::connect({.threads = 1});
  const mvd::Table keyed_;
  const mvd::Table dense_;
  std::vector<float> values_;
  std::vector<std::uint64_t> keys_ = std::vector<std::uint64_t>(kKeys);
  std::mt19937_64 random_;
  double inserts_per_second_;
};

void keyed(benchmark::State& state, KeyedVerb verb) {
  KeyedAndDense(state.range(0), state.range(1) != 0).compare(state, verb);
}

void keyed_shapes(benchmark::internal::Benchmark* benchmark) {
  benchmark->Iterations(bench::kIterations)->UseManualTime()->Unit(benchmark::kMillisecond);
  benchmark->ArgNames({"cols", "evicts"})->ArgsProduct({{64, 16, 1}, {0, 1}});
}

BENCHMARK_CAPTURE(keyed, get, KeyedVerb::kGet)->Apply(keyed_shapes);
BENCHMARK_CAPTURE(keyed, add, KeyedVerb::kAdd)->Apply(keyed_shapes);

}  // namespace
