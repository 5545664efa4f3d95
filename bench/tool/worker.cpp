#include "worker.h"

#include <mvd/session.hpp>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <random>

#include "bare_loops.h"

namespace mvd::bench {
namespace {

std::int64_t nanoseconds_now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

template <class Order>
void keep_first(std::atomic<std::int64_t>& kept, std::int64_t time, Order precedes) {
  for (std::int64_t seen = kept; precedes(time, seen) && !kept.compare_exchange_weak(seen, time);) {
  }
}

// Enough that all workers together go through far more rows than a cache holds.
std::uint64_t batches_drawn(const Case& trial) {
  const std::uint64_t in_all = std::min<std::uint64_t>(2 * trial.load.table.rows, 1 << 22);
  return std::max<std::uint64_t>(in_all / trial.workers, 1 << 16) / trial.load.batch + 1;
}

// Zipf's exponent is 1, and the hot rows lie scattered.
std::vector<std::uint32_t> draw_ids(const Case& trial, unsigned worker, RowRange among) {
  const bool is_skewed = trial.load.ids == "zipf";
  const double span = std::log(static_cast<double>(among.count + 1));
  std::mt19937_64 random(worker);
  std::vector<std::uint32_t> ids(batches_drawn(trial) * trial.load.batch);
  for (std::uint32_t& id : ids) {
    std::uint64_t draw = random();
    if (is_skewed)
      draw = static_cast<std::uint64_t>(std::exp(static_cast<double>(draw) * 0x1p-64 * span)) *
             2654435761;
    id = static_cast<std::uint32_t>(among.first + draw % among.count);
  }
  return ids;
}

void fault_in(const Table& table) {
  constexpr std::size_t kPageElements = 1024;
  const View view = table.view<const std::int32_t>();
  const volatile std::int32_t* const elements = view.data();
  for (std::size_t at = 0; at < (view.rows() - 1) * view.stride() + view.cols();
       at += kPageElements)
    [[maybe_unused]] const std::int32_t touched = elements[at];
}

class Worker {
 public:
  using Ids = std::span<const std::uint32_t>;

  Worker(const Case& trial, unsigned worker, Board& board)
      : load_(trial.load),
        board_(board),
        local_(connect({.threads = static_cast<unsigned>(load_.threads)})),
        twin_(local_.open(kTwin)),
        bare_(twin_.view<std::int32_t>()),
        measured_(open_measured()),
        ids_(draw_ids(trial, worker, own_rows())),
        adds_by_batch_(batches_drawn(trial)),
        buffers_{std::vector<std::int32_t>(load_.batch * load_.table.cols),
                 std::vector<std::int32_t>(load_.batch * load_.table.cols, 1)} {
    fault_in(twin_);
    if (load_.transport == "shm") fault_in(measured_);
  }

  [[nodiscard]] auto bare_call(Verb verb, Prefetching plan) {
    return [plan, loop = bare_loop(verb == kAdd, bare_.cols()), cols = bare_.cols(),
            table = reinterpret_cast<std::uint32_t*>(bare_.data()),
            buffer = reinterpret_cast<std::uint32_t*>(buffers_[verb].data())](Ids ids) {
      loop({table, cols, ids.data(), ids.size(), buffer, plan});
    };
  }

  // All workers try each plan at once, as they will use it.
  void choose_prefetching(Verb verb, std::int64_t nanoseconds) {
    constexpr int kAboutSoManyPlans = 12;
    const auto time_per_row = [&](Prefetching plan) {
      Turn turn;
      pthread_barrier_wait(&board_.barrier);
      count_rows(bare_call(verb, plan), nanoseconds / kAboutSoManyPlans, turn);
      return static_cast<double>(turn.end - turn.start) / static_cast<double>(turn.rows);
    };
    plans_[verb] = best_prefetching(bare_.cols() * sizeof(std::int32_t), load_.batch, time_per_row);
  }

  void take_turn(Verb verb, Way way, int round, std::int64_t nanoseconds) {
    Score& score = board_.scores[verb][way];
    const auto take = [&](const auto& call) {
      pthread_barrier_wait(&board_.barrier);
      return round < kRounds ? count_rows(call, nanoseconds, score.turns[round])
                             : time_calls(call, nanoseconds, score);
    };
    const std::span buffer(buffers_[verb]);
    const Table& table = way == kByCalls ? measured_ : twin_;
    if (way == kBare) {
      take(bare_call(verb, plans_[verb]));
    } else if (verb == kGet) {
      take([&](Ids ids) { table.get(ids, buffer); });
    } else {
      const std::uint64_t first = next_ / load_.batch;
      const std::uint64_t calls = take([&](Ids ids) { table.add(ids, buffer); });
      for (std::uint64_t call = 0; way == kByCalls && call < calls; ++call)
        ++adds_by_batch_[(first + call) % adds_by_batch_.size()];
    }
  }

  void report_adds(std::span<std::uint32_t> added) const {
    for (std::size_t i = 0; i < ids_.size(); ++i) {
      if (const std::uint32_t adds = adds_by_batch_[i / load_.batch]; adds > 0)
        std::atomic_ref(added[ids_[i]]).fetch_add(adds, std::memory_order_relaxed);
    }
  }

 private:
  [[nodiscard]] Table open_measured() const {
    if (load_.transport == "shm") return local_.open(kMeasured);
    setenv("MVD_FORCE_TCP", "1", 1);
    return connect({.threads = static_cast<unsigned>(load_.threads)}).open(kMeasured);
  }

  [[nodiscard]] RowRange own_rows() const {
    const RowRange near = twin_.near_rows();
    return near.count > 0 ? near : RowRange{0, load_.table.rows};
  }

  // Every turn goes on where the last one ended, so that none finds its rows in the cache.
  Ids next_batch() {
    const Ids batch(&ids_[next_], load_.batch);
    next_ = next_ + load_.batch == ids_.size() ? 0 : next_ + load_.batch;
    return batch;
  }

  // Both return how many calls they made.
  std::uint64_t count_rows(const auto& call, std::int64_t nanoseconds, Turn& turn) {
    const std::uint64_t calls_per_look =
        load_.transport == "shm"
            ? 65536 / (load_.batch * std::max<std::uint64_t>(load_.table.cols, 64)) + 1
            : 1;
    const std::int64_t start = nanoseconds_now();
    std::int64_t end = 0;
    std::uint64_t calls = 0;
    do {
      for (std::uint64_t i = 0; i < calls_per_look; ++i) call(next_batch());
      calls += calls_per_look;
      end = nanoseconds_now();
    } while (end - start < nanoseconds);
    turn.rows += calls * load_.batch;
    keep_first(turn.start, start, std::less());
    keep_first(turn.end, end, std::greater());
    return calls;
  }

  std::uint64_t time_calls(const auto& call, std::int64_t nanoseconds, Score& score) {
    std::array<std::uint64_t, Score::kBins> bins = {};
    std::uint64_t calls = 0;
    for (std::int64_t end = 0, deadline = nanoseconds_now() + nanoseconds; end < deadline;
         ++calls) {
      const std::int64_t start = nanoseconds_now();
      call(next_batch());
      end = nanoseconds_now();
      const double octaves = std::log2(static_cast<double>(end - start + 1));
      ++bins[std::min(static_cast<std::size_t>(octaves * Score::kBinsPerOctave), bins.size() - 1)];
    }
    for (std::size_t bin = 0; bin < bins.size(); ++bin) score.calls_by_time[bin] += bins[bin];
    return calls;
  }

  const Workload load_;
  Board& board_;
  const Session local_;
  const Table twin_;
  const View<std::int32_t> bare_;
  const Table measured_;
  const std::vector<std::uint32_t> ids_;
  std::size_t next_ = 0;
  std::vector<std::uint32_t> adds_by_batch_;
  std::array<std::vector<std::int32_t>, kVerbs> buffers_;
  std::array<Prefetching, kVerbs> plans_;
};

}  // namespace

void work(const Case& trial, unsigned worker, double seconds, Board& board,
          std::span<std::uint32_t> added) {
  constexpr int kChoosingTurns = 4;
  constexpr int kTurns = ((kRounds + 1) * kWays + kChoosingTurns) * kVerbs;
  const auto nanoseconds = static_cast<std::int64_t>(seconds * 1e9 / kTurns);
  Worker self(trial, worker, board);
  for (const Verb verb : {kGet, kAdd}) self.choose_prefetching(verb, kChoosingTurns * nanoseconds);
  for (int round = 0; round <= kRounds; ++round) {
    for (const Verb verb : {kGet, kAdd}) {
      for (const Way way : {kByCalls, kTwinByCalls, kBare})
        self.take_turn(verb, way, round, nanoseconds);
    }
  }
  pthread_barrier_wait(&board.barrier);  // or the last turn would be timed beside this
  self.report_adds(added);
}

std::uint64_t worker_bytes(const Case& trial) {
  const std::uint64_t batch = trial.load.batch;
  return sizeof(std::uint32_t) *
         (batches_drawn(trial) * (batch + 1) + 2 * batch * trial.load.table.cols);
}

}  // namespace mvd::bench
