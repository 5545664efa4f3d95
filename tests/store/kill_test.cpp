// SIGKILL for writers and repairers: after each of their stores to shared memory, and at random.
#include <algorithm>
#include <array>
#include <csignal>
#include <random>
#include <set>
#include <thread>

#include "base/limits.h"
#include "shm/stripes.h"
#include "store/layout.h"
#include "support/locks.h"
#include "support/sandbox.h"

namespace mvd::test {
namespace {

using Integers = std::vector<std::int64_t>;

struct Shape {
  const char* name;
  Kind kind;
  std::uint64_t rows;
  std::uint64_t cols;
  std::size_t record;  // elements that change together
  bool by_ids;
  std::size_t repeats = 1;  // of each id
};

constexpr std::size_t kChunk = core::kChunkBytes / sizeof(std::int64_t);
constexpr std::array<Shape, 5> kShapes = {{
    {"MatrixByIds", Kind::matrix, 2, 19, 19, true},
    {"WideMatrixByIds", Kind::matrix, 1, 67, 67, true},
    {"MatrixByRange", Kind::matrix, 3, 12, 12, false},
    {"Array", Kind::array, kChunk + 9, 1, kChunk, false},
    {"OneColumn", Kind::matrix, 3, 1, 1, true},
}};

class Kill : public WithDaemon, public testing::WithParamInterface<Shape> {
 protected:
  Kill() {
    for (std::size_t i = 0; i < ids_.size(); ++i) ids_[i] = static_cast<int>(i % shape_.rows);
  }

  void add(std::int64_t amount) {
    std::fill_n(values_.rbegin(), shape_.rows * shape_.cols, amount);  // earlier repeats add 0
    add_again();
  }
  void add_again() { table_.add(shape_.by_ids ? Rows(ids_) : Rows::all(), values_); }

  // The value of each record, or nothing if one is torn.
  [[nodiscard]] std::optional<Integers> records_in(std::span<const std::int64_t> values) const {
    Integers records;
    for (std::size_t at = 0; at < values.size(); ++at) {
      if (at % shape_.record == 0) records.push_back(values[at]);
      if (values[at] != records.back()) return std::nullopt;
    }
    return records;
  }
  [[nodiscard]] std::optional<Integers> records() const {
    return records_in(all_of<std::int64_t>(table_));
  }

  const Shape shape_ = GetParam();
  const Table table_ = session.ensure(
      "t", {.kind = shape_.kind, .rows = shape_.rows, .cols = shape_.cols, .type = Type::i64});
  Integers ids_ = Integers(shape_.rows * shape_.repeats);
  Integers values_ = Integers(ids_.size() * shape_.cols);
};

class KillAtEachStep : public Kill {
 protected:
  void SetUp() override {
    if (!SteppedChild::is_allowed()) GTEST_SKIP() << "ptrace is not allowed here";
  }

  // A child that has already met the daemon, and is about to add `amount` to every element.
  std::unique_ptr<SteppedChild> adder(std::int64_t amount) {
    const auto prepare = [&] {
      add(0);
      std::fill(values_.begin(), values_.end(), amount);
    };
    return std::make_unique<SteppedChild>(prepare, [&] { add_again(); });
  }

  // Starts from zeros, with the daemon stopped so that it cannot repair before the test has looked.
  // False if the writer finished before that step.
  bool kill_writer_after(int step) {
    daemon().signal(SIGCONT);
    table_.set(Integers(values_.size()));
    const auto writer = adder(1);
    if (wants_repairer_) repairer_ = adder(0);
    // What an earlier round left could equal what this one stores, and hide a step.
    for (std::size_t number = 0; number < layout_.slot_count; ++number) {
      std::fill_n(slot(number).redo(), layout_.slot_bytes - sizeof(core::Slot), std::byte{0xee});
      slot(number).stripe = ~std::uint64_t{0};
    }
    daemon().stop();
    return writer->run_until_changed({segment_}, step);
  }

  [[nodiscard]] core::Slot& slot(std::size_t number) const {
    return reinterpret_cast<core::Slot&>(
        segment_[layout_.slots_offset + number * layout_.slot_bytes]);
  }
  [[nodiscard]] bool is_committed() const {
    for (std::size_t number = 0; number < layout_.slot_count; ++number) {
      if (slot(number).mark != 0) return true;
    }
    return false;
  }
  [[nodiscard]] bool is_locked() const {
    const std::span words(reinterpret_cast<core::Stripe*>(&segment_[layout_.stripes_offset]),
                          layout_.stripe_count);
    return std::ranges::any_of(words, [](auto& word) { return (word & core::kHolderMask) != 0; });
  }
  [[nodiscard]] bool is_torn_in_memory() const {
    return !records_in({view_.data(), values_.size()});
  }

  // Kills a writer after each of its steps in turn, and lists what the next Add of 10 leaves.
  std::vector<std::optional<Integers>> outcomes(const std::function<void()>& after_kill) {
    std::vector<std::optional<Integers>> found;
    for (int step = 0; kill_writer_after(step); ++step) {
      after_kill();
      add(10);
      found.push_back(records());
    }
    return found;
  }

  const core::Layout layout_ = layout_of(table_);
  const View<const std::int64_t> view_ = table_.view<const std::int64_t>();
  const std::span<std::byte> segment_{
      reinterpret_cast<std::byte*>(const_cast<std::int64_t*>(view_.data())) - layout_.data_offset,
      layout_.data_offset + layout_.data_bytes};
  bool wants_repairer_ = false;
  std::unique_ptr<SteppedChild> repairer_;
};

TEST_P(KillAtEachStep, LeavesEachRecordOldOrNew) {
  const auto found = outcomes([] {});
  ASSERT_GT(found.size(), 8);
  ASSERT_THAT(found, Each(testing::Optional(Each(testing::AnyOf(10, 11)))));
  EXPECT_THAT(*found.front(), Each(10));
  EXPECT_THAT(*found.back(), Each(11));
  EXPECT_TRUE(std::ranges::is_sorted(found)) << "a later kill undid what an earlier one kept";
}

// The control: with the redo buffers thrown away, the same check must fail.
TEST_P(KillAtEachStep, TearsRecordsWhenRepairIsOff) {
  const auto found = outcomes([&] {
    for (std::size_t number = 0; number < layout_.slot_count; ++number) slot(number).mark = 0;
  });
  // A record of one element is written by one store, and has no use for a redo buffer.
  EXPECT_EQ(std::ranges::any_of(found, [](auto& records) { return !records; }), shape_.record > 1);
}

TEST_P(KillAtEachStep, OfTheRepairerChangesNothing) {
#ifdef MVD_SANITIZED
  if (shape_.cols > 32) GTEST_SKIP() << "it takes minutes to step through so much sanitized code";
#endif
  std::set<std::pair<bool, bool>> seen;
  for (int step = 0; kill_writer_after(step); ++step) {
    // One kill for each state that a repairer can find: uncommitted, committed, half copied.
    const bool is_new = is_locked() && seen.insert({is_committed(), is_torn_in_memory()}).second;
    add(10);
    if (!is_new) continue;
    const std::optional<Integers> undisturbed = records();
    ASSERT_TRUE(undisturbed);

    wants_repairer_ = true;
    const std::uint64_t repairs = reinterpret_cast<core::TableHeader&>(segment_[0]).repairs;
    bool repaired = false;
    for (int repair_step = 0; !repaired; ++repair_step) {
      ASSERT_TRUE(kill_writer_after(step));
      repairer_->pass_system_call();  // the one that asks whether the writer lives
      repaired = !repairer_->run_until_changed({segment_}, repair_step) || !is_locked();
      repairer_->kill();
      add(10);
      ASSERT_EQ(records(), undisturbed) << "steps " << step << " and " << repair_step;
    }
    EXPECT_GT(reinterpret_cast<core::TableHeader&>(segment_[0]).repairs, repairs);
    wants_repairer_ = false;
  }
  EXPECT_EQ(seen.size(), shape_.record > 1 ? 3 : 1);
}

// Each writer counts in 20 bits of its own, so that the table shows exactly what each has done.
TEST_P(Kill, AtRandomLosesNoAcknowledgedAdd) {
  constexpr int kWriters = 3;
  constexpr std::int64_t kField = 1 << 20;
  const auto unit = [](int writer) { return std::int64_t{1} << 20 * writer; };
  const Shared<std::array<std::atomic<std::int64_t>, kWriters>> acknowledged;
  std::array<std::optional<Child>, kWriters> writers;
  const auto start = [&](int writer) {
    (*acknowledged)[writer] = 0;
    writers[writer].emplace([&] {
      for (add(unit(writer)); ++(*acknowledged)[writer] < kField - 2;) add_again();
    });
  };
  const auto settle = [&](int writer) {
    writers[writer]->wait();
    Integers counted = all_of<std::int64_t>(table_);
    ASSERT_TRUE(records_in(counted)) << "a record is torn";
    const std::int64_t sure = (*acknowledged)[writer];
    for (std::int64_t& value : counted) {
      value = value / unit(writer) % kField;
      ASSERT_TRUE(value == sure || value == sure + 1) << value << " adds of " << sure;
      value *= -unit(writer);
    }
    table_.add(counted);
  };

  std::mt19937 random(7);
  const auto pause = [&] { std::this_thread::sleep_for(random() % 300 * 1us); };
  for (int writer = 0; writer < kWriters; ++writer) start(writer);
  for (int round = 0; round < 60 && !HasFailure(); ++round) {
    // The second is often waiting for the first one's row by then, or repairing it.
    const std::array victims = {round % kWriters, (round + 1) % kWriters};
    for (const int writer : victims) {
      ASSERT_TRUE(eventually([&] { return (*acknowledged)[writer] > 0; }));
    }
    for (const int writer : victims) {
      pause();
      writers[writer]->signal(SIGKILL);
    }
    for (const int writer : victims) settle(writer);
    for (const int writer : victims) start(writer);
  }
  EXPECT_GT(stat("t")["repairs"], 0) << "no kill fell inside a lock";
}

const auto kShapeName = [](const auto& test) { return test.param.name; };
INSTANTIATE_TEST_SUITE_P(, Kill, testing::ValuesIn(kShapes), kShapeName);
INSTANTIATE_TEST_SUITE_P(Merged, Kill,
                         testing::Values(Shape{"Repeats", Kind::matrix, 40, 67, 67, true, 7}),
                         kShapeName);
INSTANTIATE_TEST_SUITE_P(, KillAtEachStep, testing::ValuesIn(kShapes), kShapeName);

}  // namespace
}  // namespace mvd::test
