#pragma once

#include <utility>

#include "ops/merged_add.h"
#include "ops/row_loops.h"
#include "simd/tuner.h"
#include "store/store.h"

namespace mvd::core {

// Measured: waking a thread costs about what moving 1 MiB does.
inline constexpr std::size_t kParallelBytes = 2 << 20;
// Small enough to balance threads that start late, large enough that taking one costs nothing.
inline constexpr std::size_t kPartBytes = 256 << 10;

// The rows that one daemon has of a table, with the loops that get, set and add them on this CPU.
// Any thread may call it.
class Shard : public Store {
 public:
  Shard(std::string name, const Spec& spec, Mapping mapping, Pinning pinning = Pinning::kNone,
        std::optional<Mapping> counters = {}, Grow grow = {})
      : Store(std::move(name), spec, std::move(mapping), pinning, std::move(counters),
              std::move(grow)),
        loops_(row_loops_for(spec)) {}

  // Carries out a checked call.
  void run(const Call& call, const Caller& caller, unsigned threads = 1) const;

  // Null unless a row can go the short way. They do not count it, and run_row() does not either.
  [[nodiscard]] const std::array<RowPath::Loop, 3>& single_row_loops() const { return loops_.one; }
  void run_row(Verb verb, std::uint64_t id, std::byte* values, const Caller& caller) const {
    loops_.batch[static_cast<int>(verb)](*this, {{&id, 1}, nullptr, values}, caller);
  }

  static constexpr Event event_of(Verb verb) {
    return verb == Verb::kGet ? Event::kRead : Event::kWrite;
  }
  // Once for each call that a user makes, or each piece of it that comes over TCP.
  [[gnu::always_inline]] void count(Verb verb, std::uint64_t rows, const Caller& caller) const {
    if (rows > 0) counters().count(event_of(verb), {1, rows - 1}, caller);
  }

  // A Get of checked ids, on this thread.
  void get(const Ids& ids, std::byte* values, const Caller& caller) const {
    run_batch({Verb::kGet, {}, spec_.type, values, ids.count * spec_.cols}, caller,
              {ids, nullptr, values});
  }
  // The same for a run. Each block's share of it is from one instant.
  void get(Run run, std::byte* values, const Caller& caller) const {
    run_bytes({Verb::kGet, {}, spec_.type, values, 0}, caller, run, values);
  }

  // The short way for checked ids, if single_row_loops() are not null and no backup is to be
  // cleared. It does not count them either.
  [[gnu::always_inline]] void run_rows(Verb verb, Batch batch, const Caller& caller) const {
    if (verb == Verb::kAdd && loops_.add_merged != nullptr && is_worth_merging(batch.ids))
      return loops_.add_merged(*this, batch, caller);
    // A short call cannot look far, and may do best to look less far than it can.
    constexpr std::size_t kShortRows = 128;
    const auto move = [&](unsigned plan) MVD_INLINE_LAMBDA {
      batch.plan = plan;
      loops_.batch[static_cast<int>(verb)](*this, batch, caller);
    };
    row_tuners_[(verb == Verb::kGet ? 0 : 2) + (batch.ids.count < kShortRows ? 0 : 1)].run(
        batch.ids.count, move);
  }

  [[nodiscard]] const Tuner& pool_tuner() const { return pool_tuner_; }
  [[nodiscard]] const Tuner& step_tuner() const { return step_tuner_; }

  [[nodiscard]] const char* simd_target() const { return loops_.target; }

 private:
  void run_ids(const Call& call, const Ids& ids, const Caller& caller, unsigned threads) const;
  void run_range(const Call& call, const Caller& caller, unsigned threads) const;
  void run_bytes(const Call& call, const Caller& caller, Run run, std::byte* values) const;
  void run_batch(const Call& call, const Caller& caller, const Batch& batch) const;
  void run_share(const Call& call, const Ids& ids, const Caller& caller, unsigned part,
                 unsigned parts) const;

  static Tuner get_tuner() { return {Distances::kBurstPlan + 1, Distances::kUsualPlan}; }
  static Tuner write_tuner() { return {Distances::kFarOnlyPlan + 1, Distances::kUsualPlan}; }

  const RowLoops loops_;
  const std::array<Tuner, 4> row_tuners_ = {get_tuner(), get_tuner(), write_tuner(), write_tuner()};
  const Tuner pool_tuner_{Distances::kBurstPlan + 1, 0};  // as pool_loops.cpp reads them
  const Tuner step_tuner_{Bursts::kPlans, Bursts::kFirstLines};
};

}  // namespace mvd::core
