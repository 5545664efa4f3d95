// Get and Add beside two unlocked loops over a shared mapping of the same size, which has huge
// pages as a table does: `plain`, as anyone would write it, and `tuned`, which is compiled for its
// width and prefetches by the best of many plans. They take turns, so the counters vs_plain and
// vs_tuned (above 1: mvd is faster) hold on a noisy machine.
//
// With several threads, each is a worker with a session and a mapping of its own.
#include <benchmark/benchmark.h>
#include <mvd/mvd.hpp>

#include <algorithm>
#include <barrier>
#include <cmath>
#include <cstring>
#include <map>
#include <memory>
#include <random>
#include <vector>

#include "support/timing.h"
#include "support/tuned_loop.h"

namespace {

using bench::Job;
using bench::kIterations;
using bench::median;
using mvd::bench::Prefetching;

constexpr std::size_t kTableMiB = 256;  // far beyond the cache
constexpr std::size_t kDenseFloats = 16 << 20;

enum Verb { kGet, kAdd };
enum Ids { kUniform, kZipf };

// The sessions of one process are one job, and this one keeps the job's daemon between benchmarks.
const mvd::Session& keeper() {
  static const mvd::Session kSession = mvd::connect();
  return kSession;
}

// What the workers of one benchmark share. The loops get the memory of a hogwild table, so their
// pages are just like mvd's.
struct Arena {
  Arena(int workers, std::size_t mib)
      : barrier(workers),
        bytes(mib << 20),
        view(keeper()
                 .ensure("loops", {.kind = mvd::Kind::array,
                                   .rows = bytes / sizeof(float),
                                   .locking = mvd::Locking::hogwild,
                                   .lifetime = mvd::Lifetime::job})
                 .view<float>()) {
    std::fill_n(view.data(), view.rows(), 0);
  }

  std::barrier<> barrier;
  const std::size_t bytes;
  const mvd::View<float> view;
};
std::unique_ptr<Arena> arena;

template <std::size_t kMiB>
void set_up(const benchmark::State& state) {
  arena = std::make_unique<Arena>(state.threads(), kMiB);
}

void tear_down(const benchmark::State& /*state*/) {
  arena.reset();
  for (const char* name : {"benchmark", "loops"}) keeper().remove(name);
}

mvd::Table open_table(mvd::TableSpec spec, unsigned threads) {
  spec.lifetime = mvd::Lifetime::job;
  return mvd::connect({.threads = threads}).ensure("benchmark", spec);
}

// From when all workers start to when the last has finished.
double seconds(const Job& job) {
  arena->barrier.arrive_and_wait();
  return bench::seconds_of([&] {
    job();
    arena->barrier.arrive_and_wait();
  });
}

// Each loop comes after mvd's turn, so that neither finds the cache warmed by the other.
void compare(benchmark::State& state, std::size_t floats, const Job& ours, const Job& plain,
             const Job& tuned) {
  std::vector<double> rate;
  std::vector<double> vs_plain;
  std::vector<double> vs_tuned;
  while (state.KeepRunning()) {
    const double our_time = seconds(ours);
    vs_plain.push_back(seconds(plain) / our_time);
    state.SetIterationTime(our_time);
    rate.push_back(static_cast<double>(floats * sizeof(float)) * state.threads() / our_time / 1e9);
    if (!tuned) continue;
    const double again = seconds(ours);
    vs_tuned.push_back(seconds(tuned) / again);
  }
  state.counters["GB/s"] = median(rate);
  state.counters["vs_plain"] = median(vs_plain);
  if (tuned) state.counters["vs_tuned"] = std::min(median(vs_tuned), median(vs_plain));
}

void move_unlocked(Verb verb, float* __restrict stored, float* __restrict values,
                   std::size_t count) {
  if (verb == kGet) {
    std::memcpy(values, stored, count * sizeof(float));
  } else {
    for (std::size_t i = 0; i < count; ++i) stored[i] += values[i];
  }
}

using TunedLoop = void (*)(const mvd::bench::TunedCall<float>&);

template <std::size_t kCols, bool kAdds>
void tuned(const mvd::bench::TunedCall<float>& call) {
  mvd::bench::tuned_loop<kCols, kAdds>(call);
}

template <std::size_t... kCols>
TunedLoop tuned_loop_for(Verb verb, std::size_t cols) {
  const std::map<std::size_t, TunedLoop> loops = {
      {kCols, verb == kAdd ? tuned<kCols, true> : tuned<kCols, false>}...};
  return loops.at(cols);
}

// Zipf's law with exponent 1. The hot rows are the same for every worker, and scattered.
std::vector<std::uint32_t> draw_ids(Ids kind, std::size_t count, std::size_t rows, int worker) {
  std::mt19937_64 random(worker);
  std::uniform_real_distribution<double> exponent(0, 1);
  std::vector<std::uint32_t> ids(count);
  for (std::uint32_t& id : ids) {
    const auto rank = static_cast<std::uint64_t>(std::pow(rows, exponent(random)));
    id = static_cast<std::uint32_t>((kind == kZipf ? rank * 1'000'000'007 : random()) % rows);
  }
  return ids;
}

void by_ids(benchmark::State& state, Verb verb, Ids kind) {
  const std::size_t cols = state.range(0);
  const std::size_t batch = state.range(1);
  const std::size_t rows = arena->bytes / sizeof(float) / cols;
  const mvd::Table table = open_table({.rows = rows, .cols = cols}, 1);
  const std::vector<std::uint32_t> ids = draw_ids(
      kind, std::min<std::size_t>(rows, 1 << 20) / batch * batch, rows, state.thread_index());
  std::vector<float> values(batch * cols, 1);

  const auto ours = [&] {
    for (std::size_t first = 0; first < ids.size(); first += batch) {
      const std::span some(&ids[first], batch);
      verb == kGet ? table.get(some, values) : table.add(some, values);
    }
  };
  const auto plain = [&, raw = arena->view.data()] {
    for (std::size_t first = 0; first < ids.size(); first += batch) {
      for (std::size_t i = 0; i < batch; ++i)
        move_unlocked(verb, raw + ids[first + i] * cols, &values[i * cols], cols);
    }
  };
  const auto with_plan =
      [&, loop = tuned_loop_for<1, 7, 16, 64, 100, 1024>(verb, cols)](Prefetching plan) -> Job {
    return [&, plan, loop, raw = arena->view.data()] {
      for (std::size_t first = 0; first < ids.size(); first += batch)
        loop({raw, cols, &ids[first], batch, values.data(), plan});
    };
  };
  const Prefetching best =
      mvd::bench::best_prefetching(cols * sizeof(float), batch, [&](Prefetching plan) {
        ours();
        return seconds(with_plan(plan));
      });
  compare(state, ids.size() * cols, ours, plain, with_plan(best));
}

// The loop has one thread, whatever mvd is given.
void dense(benchmark::State& state, Verb verb) {
  const std::size_t floats = state.range(0) * 1024 / sizeof(float);
  const std::size_t calls = kDenseFloats / floats;
  const mvd::Table table =
      open_table({.kind = mvd::Kind::array, .rows = floats}, static_cast<unsigned>(state.range(1)));
  std::vector<float> values(floats, 1);
  const auto ours = [&] {
    for (std::size_t call = 0; call < calls; ++call)
      verb == kGet ? table.get(values) : table.add(values);
  };
  const auto plain = [&] {
    for (std::size_t call = 0; call < calls; ++call) {
      move_unlocked(verb, arena->view.data(), values.data(), floats);
      benchmark::ClobberMemory();
    }
  };
  compare(state, calls * floats, ours, plain, nullptr);
}

void common(benchmark::internal::Benchmark* benchmark) {
  benchmark->Setup(set_up<kTableMiB>)->Teardown(tear_down)->Iterations(kIterations);
  benchmark->UseManualTime()->Unit(benchmark::kMillisecond);
}

void usual_shape(benchmark::internal::Benchmark* benchmark) {
  benchmark->Apply(common)->ArgNames({"cols", "batch"})->Args({64, 1024})->Threads(1)->Threads(2);
}

void other_shapes(benchmark::internal::Benchmark* benchmark) {
  benchmark->Apply(common)->ArgNames({"cols", "batch"});
  benchmark->ArgsProduct({{1, 7, 16, 64, 100, 1024}, {1, 32, 1024}});
}

void crowded(benchmark::internal::Benchmark* benchmark) {
  benchmark->Apply(common)->ArgNames({"cols", "batch"})->Args({64, 1024})->Threads(16);
}

void tenfold(benchmark::internal::Benchmark* benchmark) {
  benchmark->Apply(usual_shape)->Setup(set_up<10 * kTableMiB>);
}

void large_array(benchmark::internal::Benchmark* benchmark) {
  benchmark->Apply(common)->ArgNames({"KiB", "team"})->Args({64 << 10, 1})->Threads(1)->Threads(2);
}

// Around the size at which a call starts to use its team.
void teams(benchmark::internal::Benchmark* benchmark) {
  benchmark->Apply(common)->ArgNames({"KiB", "team"});
  benchmark->ArgsProduct({{256, 1 << 10, 2 << 10, 8 << 10, 64 << 10}, {1, 2}});
}

BENCHMARK_CAPTURE(by_ids, add_uniform, kAdd, kUniform)->Apply(usual_shape);
BENCHMARK_CAPTURE(by_ids, get_uniform, kGet, kUniform)->Apply(usual_shape);
BENCHMARK_CAPTURE(by_ids, add_zipf, kAdd, kZipf)->Apply(usual_shape);
BENCHMARK_CAPTURE(by_ids, get_zipf, kGet, kZipf)->Apply(usual_shape);
BENCHMARK_CAPTURE(by_ids, add_zipf_crowded, kAdd, kZipf)->Apply(crowded);
BENCHMARK_CAPTURE(by_ids, add_tenfold, kAdd, kUniform)->Apply(tenfold);
BENCHMARK_CAPTURE(by_ids, get_tenfold, kGet, kUniform)->Apply(tenfold);
BENCHMARK_CAPTURE(dense, add, kAdd)->Apply(large_array);
BENCHMARK_CAPTURE(dense, get, kGet)->Apply(large_array);
BENCHMARK_CAPTURE(by_ids, add_shapes, kAdd, kUniform)->Apply(other_shapes);
BENCHMARK_CAPTURE(by_ids, get_shapes, kGet, kUniform)->Apply(other_shapes);
BENCHMARK_CAPTURE(dense, add_teams, kAdd)->Apply(teams);
BENCHMARK_CAPTURE(dense, get_teams, kGet)->Apply(teams);

}  // namespace
