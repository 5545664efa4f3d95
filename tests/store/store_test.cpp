// What the store allows that no table of the public API asks of it: records of any size, and values
// that are stored in a narrower type than they are computed in.
#include <gmock/gmock.h>

#include <bit>
#include <numeric>
#include <random>

#include "support/local_tables.h"
#include "support/process.h"

namespace mvd::test {
namespace {

TEST(Repair, FinishesExtentsOfAnySizeAtAnyOffset) {
  const core::Control control = new_control();
  for (std::size_t bytes = 1; bytes <= 17; ++bytes) {
    for (std::uint64_t offset = 0; offset < 8; ++offset) {
      mvd_table_spec given{};
      given.rows = 1;
      given.cols = 32;
      const auto shard = new_shard(core::checked_spec("t", given));
      const std::array<core::Extent, 2> extents = {{{offset, bytes}, {64 + bytes, offset + 1}}};
      Child([&] {
        const core::Caller doomed{2, &control, {}};
        core::Writer writer(shard->stripes(), doomed);
        writer.lock(0);
        std::fill_n(writer.redo(), 128, std::byte{7});
        writer.commit(extents);
        _exit(0);
      }).wait();

      std::vector<std::byte> expected(128);
      for (const core::Extent& extent : extents)
        std::fill_n(&expected[extent.offset], extent.bytes, std::byte{7});
      std::vector<std::byte> found(128);
      shard->get(core::Run{0, 128}, found.data(), {1, &control, {}});
      ASSERT_EQ(found, expected) << bytes << " bytes at " << offset;
    }
  }
}

struct NarrowShape {
  const char* name;
  mvd_kind kind;
  std::uint64_t rows;
  std::uint64_t cols;
  mvd_locking locking;
};

// A table of f64 that stores f32, beside one that stores f64 and is rounded after each operation.
class NarrowStore : public testing::TestWithParam<NarrowShape> {
 protected:
  using Doubles = std::vector<double>;

  static core::Spec spec_storing(core::Element stored) {
    mvd_table_spec given{};
    given.kind = GetParam().kind;
    given.rows = GetParam().rows;
    given.cols = GetParam().cols;
    given.locking = GetParam().locking;
    given.type = MVD_F64;
    given.init_a = 0.5;
    given.optimizer = "adam";
    core::Spec spec = core::checked_spec("t", given);
    spec.stored = stored;
    return spec;
  }

  Doubles random_values(std::size_t count) {
    Doubles values(count);
    std::ranges::generate(values, [&] { return std::normal_distribution()(random_); });
    return values;
  }

  // Each of them once, since a repeat would be rounded in between.
  mvd_rows some_rows(int round) {
    std::iota(ids_.begin(), ids_.end(), 0);
    std::ranges::shuffle(ids_, random_);
    const std::uint64_t count = 1 + random_() % (shape_.rows - 1);
    return round % 2 == 0 ? mvd_unsigned_ids64(ids_.data(), count) : mvd_range(1, count);
  }

  [[nodiscard]] Doubles records_of(const core::Table& table) const {
    const core::RecordFormat format(table.layout());
    Doubles records(shape_.rows * format.row_bytes() / sizeof(double));
    table.run(core::op::MoveRecords{
        core::Verb::kGet,
        {all_, {0, table.layout().row_bytes}, std::as_writable_bytes(std::span(records))}});
    return records;
  }

  void run_on_both(const core::Operation& operation) const {
    narrow_->run(operation);
    wide_->run(operation);
    Doubles values(shape_.rows * shape_.cols);
    wide_->run(core::op::Move{call_with(core::Verb::kGet, all_, values)});
    for (double& value : values) value = static_cast<float>(value);
    Doubles found(values.size());
    narrow_->run(core::op::Move{call_with(core::Verb::kGet, all_, found)});
    ASSERT_EQ(found, values) << "operation " << operation.index();
    wide_->run(core::op::Move{call_with(core::Verb::kSet, all_, values)});
  }

  // `read` fills its argument.
  void expect_same(std::size_t count, const auto& read) const {
    std::array results = {Doubles(count), Doubles(count)};
    read(*narrow_, std::span(results[0]));
    read(*wide_, std::span(results[1]));
    EXPECT_THAT(results[0], testing::Pointwise(testing::DoubleNear(1e-9), results[1]));
  }

  const NarrowShape shape_ = GetParam();
  const mvd_rows all_ = mvd_range(0, shape_.rows);
  const core::TablePtr narrow_ = new_local_table(spec_storing(core::Element::kF32));
  const core::TablePtr wide_ = new_local_table(spec_storing(core::Element::kF64));
  std::vector<std::uint64_t> ids_ = std::vector<std::uint64_t>(shape_.rows);
  std::mt19937_64 random_{3};
};

TEST_P(NarrowStore, RoundsItsValuesAndKeepsItsStateWhole) {
  EXPECT_LT(narrow_->layout().body_bytes, wide_->layout().body_bytes);
  const core::Method method =
      core::checked_method(*wide_, {}, wide_->spec().parameters, /*worker=*/0);
  for (int round = 0; round < 6; ++round) {
    const mvd_rows rows = some_rows(round);
    Doubles values = random_values(rows.count * shape_.cols);
    const std::array arguments = {mvd_of_number(1.1)};
    run_on_both(core::op::Step{call_with(core::Verb::kAdd, rows, values), method});
    run_on_both(core::op::Move{call_with(core::Verb::kAdd, rows, values)});
    run_on_both(core::op::Update{"mul", rows, arguments, {}});
    if (round == 2) run_on_both(core::op::Move{call_with(core::Verb::kSet, rows, values)});
  }
  narrow_->run(
      core::op::Update{"mul", all_, std::array{mvd_of_number(1)}, {}});  // inserts the rest
  Doubles records = records_of(*narrow_);
  EXPECT_EQ(records, records_of(*wide_));

  const core::TablePtr restored = new_local_table(narrow_->spec());
  restored->run(core::op::MoveRecords{
      core::Verb::kSet,
      {all_, {0, narrow_->layout().row_bytes}, std::as_writable_bytes(std::span(records))}});
  EXPECT_EQ(records_of(*restored), records);
}

TEST_P(NarrowStore, IsPooledReducedAndCutIntoColumns) {
  Doubles values = random_values(shape_.rows * shape_.cols);
  run_on_both(core::op::Move{call_with(core::Verb::kSet, all_, values)});
  expect_same(1, [](const core::Table& table, std::span<double> out) {
    out[0] = std::bit_cast<double>(table.run(core::op::Reduce{"nrm2", mvd_all_rows()}));
  });
  const std::array<std::uint64_t, 2> columns = {shape_.cols - 1, 0};
  expect_same(2 * shape_.rows, [&](const core::Table& table, std::span<double> out) {
    table.run(core::op::GetColumns{call_with(core::Verb::kGet, all_, out),
                                   mvd_unsigned_ids64(columns.data(), 2)});
  });
  mvd_bags bags{};
  bags.ids = some_rows(0);
  const std::array<std::uint64_t, 3> offsets = {0, 1, bags.ids.count};
  bags.offsets = mvd_unsigned_ids64(offsets.data(), offsets.size());
  expect_same(2 * shape_.cols, [&](const core::Table& table, std::span<double> out) {
    const core::Call buffer = call_with(core::Verb::kGet, {}, out);
    table.run(core::op::Pool{core::checked_bags(table, bags, buffer), buffer.values});
  });
}

INSTANTIATE_TEST_SUITE_P(
    , NarrowStore,
    testing::Values(NarrowShape{"Matrix", MVD_KIND_MATRIX, 40, 7, MVD_LOCKED},
                    NarrowShape{"OneColumn", MVD_KIND_MATRIX, 90, 1, MVD_LOCKED},
                    NarrowShape{"Hogwild", MVD_KIND_MATRIX, 40, 33, MVD_HOGWILD},
                    NarrowShape{"Array", MVD_KIND_ARRAY, 301, 1, MVD_LOCKED},
                    NarrowShape{"Wide", MVD_KIND_MATRIX, 3, 8201, MVD_LOCKED},
                    NarrowShape{"Keyed", MVD_KIND_KEYED, 40, 7, MVD_LOCKED}),
    [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace mvd::test
