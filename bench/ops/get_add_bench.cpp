// Get and Add beside two unlocked loops over a shared mapping of the same size: `plain`, as anyone
// would write it, and `limit`, with software prefetch. Each iteration times all three in turn, so
// the counters vs_plain and vs_limit (above 1: mvd is faster) hold on a noisy machine.
//
// With several threads, each is a worker with a session and a mapping of its own.
#include <benchmark/benchmark.h>
#include <sys/mman.h>
#include <mvd/mvd.hpp>

#include <algorithm>
#include <barrier>
#include <cmath>
#include <cstring>
#include <memory>
#include <random>
#include <vector>

#include "support/timing.h"

namespace {

using bench::Job;
using bench::kIterations;
using bench::median;

constexpr std::size_t kTableMiB = 256;  // far beyond the cache
constexpr std::size_t kDenseFloats = 16 << 20;

enum Verb { kGet, kAdd };
enum Ids { kUniform, kZipf };

// What the workers of one benchmark share.
struct Arena {
  Arena(int workers, std::size_t mib) : barrier(workers), bytes(mib << 20) {}
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena() { munmap(raw, bytes); }

  std::barrier<> barrier;
  const std::size_t bytes;
  float* const raw = static_cast<float*>(mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                                              MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0));
};
std::unique_ptr<Arena> arena;

// The sessions of one process are one job, and this one keeps the job's daemon between benchmarks.
const mvd::Session& keeper() {
  static const mvd::Session kSession = mvd::connect();
  return kSession;
}

template <std::size_t kMiB>
void set_up(const benchmark::State& state) {
  keeper();
  arena = std::make_unique<Arena>(state.threads(), kMiB);
}

void tear_down(const benchmark::State& /*state*/) { keeper().remove("benchmark"); }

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

void compare(benchmark::State& state, std::size_t floats, const Job& ours, const Job& plain,
             const Job& prefetching) {
  std::vector<double> rate;
  std::vector<double> vs_plain;
  std::vector<double> vs_limit;
  while (state.KeepRunning()) {
    const double our_time = seconds(ours);
    const double plain_time = seconds(plain);
    const double limit_time = prefetching ? std::min(plain_time, seconds(prefetching)) : plain_time;
    state.SetIterationTime(our_time);
    rate.push_back(static_cast<double>(floats * sizeof(float)) * state.threads() / our_time / 1e9);
    vs_plain.push_back(plain_time / our_time);
    vs_limit.push_back(limit_time / our_time);
  }
  state.counters["GB/s"] = median(rate);
  state.counters["vs_plain"] = median(vs_plain);
  state.counters["vs_limit"] = median(vs_limit);
}

void move_unlocked(Verb verb, float* __restrict stored, float* __restrict values,
                   std::size_t count) {
  if (verb == kGet) {
    std::memcpy(values, stored, count * sizeof(float));
  } else {
    for (std::size_t i = 0; i < count; ++i) stored[i] += values[i];
  }
}

// Zipf's law with exponent 1. The hot rows are the same for every worker, and scattered.
std::vector<int> draw_ids(Ids kind, std::size_t count, std::size_t rows, int worker) {
  std::mt19937_64 random(worker);
  std::uniform_real_distribution<double> exponent(0, 1);
  std::vector<int> ids(count);
  for (int& id : ids) {
    const auto rank = static_cast<std::uint64_t>(std::pow(rows, exponent(random)));
    id = static_cast<int>((kind == kZipf ? rank * 1'000'000'007 : random()) % rows);
  }
  return ids;
}

void by_ids(benchmark::State& state, Verb verb, Ids kind) {
  const std::size_t cols = state.range(0);
  const std::size_t batch = state.range(1);
  const std::size_t rows = arena->bytes / sizeof(float) / cols;
  const mvd::Table table = open_table({.rows = rows, .cols = cols}, 1);
  const std::vector<int> ids = draw_ids(kind, std::min<std::size_t>(rows, 1 << 19) / batch * batch,
                                        rows, state.thread_index());
  std::vector<float> values(batch * cols, 1);

  const auto ours = [&] {
    for (std::size_t first = 0; first < ids.size(); first += batch) {
      const std::span some(&ids[first], batch);
      verb == kGet ? table.get(some, values) : table.add(some, values);
    }
  };
  const auto unlocked = [&](std::size_t ahead) {
    return [&, ahead, raw = arena->raw] {
      for (std::size_t first = 0; first < ids.size(); first += batch) {
        for (std::size_t i = 0; i < batch; ++i) {
          for (std::size_t at = 0; i + ahead < batch && at < std::min<std::size_t>(cols, 256);
               at += 16) {
            __builtin_prefetch(raw + ids[first + i + ahead] * cols + at);
            asm volatile("");  // or GCC 12 deletes this loop
          }
          move_unlocked(verb, raw + ids[first + i] * cols, &values[i * cols], cols);
        }
      }
    };
  };
  compare(state, ids.size() * cols, ours, unlocked(batch),
          unlocked(std::clamp<std::size_t>(1024 / cols, 2, 32)));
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
      move_unlocked(verb, arena->raw, values.data(), floats);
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
