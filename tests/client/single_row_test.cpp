// Calls for one row, which have a way of their own through the library.
#include <algorithm>
#include <array>
#include <numeric>

#include "support/sandbox.h"

namespace mvd::test {
namespace {

using SingleRows = WithDaemon;

TEST_F(SingleRows, TouchTheirRowAloneAtAnyWidth) {
  for (const Locking locking : {Locking::locked, Locking::hogwild}) {
    for (const std::size_t cols : {1, 3, 16, 64, 100, 20'000}) {
      const Table table = session.ensure("t", {.rows = 3, .cols = cols, .locking = locking});
      Floats row(cols);
      std::iota(row.begin(), row.end(), 1);
      table.set({1}, row);
      table.add(std::array{1U}, row);
      table.add(Rows::range(1, 1), row);
      Floats expected(3 * cols);
      for (std::size_t col = 0; col < cols; ++col) expected[cols + col] = 3 * row[col];
      EXPECT_EQ(all_of(table), expected);
      table.get(std::array{1}, row);
      EXPECT_TRUE(std::ranges::equal(row, std::span(expected).subspan(cols, cols))) << cols;
      session.remove("t");
    }
  }
}

TEST_F(SingleRows, TakeAnyKeyInC) {
  const Table table = session.ensure("t", {.kind = Kind::keyed, .rows = 90, .cols = 1});
  for (const std::int64_t key : {std::int64_t{-5}, std::int64_t{0}, INT64_MAX}) {
    float value = 2;
    EXPECT_EQ(mvd_set_row(table.handle(), key, MVD_F32, &value, 1), MVD_OK);
    EXPECT_EQ(mvd_add_row(table.handle(), key, MVD_F32, &value, 1), MVD_OK);
    EXPECT_EQ(mvd_get_row(table.handle(), key, MVD_F32, &value, 1), MVD_OK);
    EXPECT_EQ(value, 4);
  }
}

TEST_F(SingleRows, RefuseWhatABatchRefuses) {
  const Table table = session.ensure("t", {.rows = 3, .cols = 2});
  const Floats row(3, 1);
  const auto refuses = [](mvd_table* handle, std::int64_t id, mvd_type type, const void* values,
                          std::size_t count, const char* cause) {
    EXPECT_EQ(mvd_add_row(handle, id, type, values, count), MVD_INVALID);
    EXPECT_THAT(mvd_last_error(), HasSubstr(cause));
  };
  refuses(nullptr, 0, MVD_F32, row.data(), 2, "NULL");
  refuses(table.handle(), 3, MVD_F32, row.data(), 2, "id 3");
  refuses(table.handle(), -1, MVD_F32, row.data(), 2, "id -1");
  refuses(table.handle(), 0, MVD_I32, row.data(), 2, "i32");
  refuses(table.handle(), 0, MVD_F32, row.data(), 3, "has 3");
  refuses(table.handle(), 0, MVD_F32, nullptr, 2, "null");
  refuses(table.handle(), 0, MVD_F32, reinterpret_cast<const char*>(row.data()) + 1, 2, "align");
  const Table reader = session.open("t", Access::read);
  EXPECT_TRUE(fails([&] { reader.set({0}, Floats(2, 1)); }, MVD_READ_ONLY));
  EXPECT_THAT(all_of(table), Each(0));

  session.remove("t");
  Floats out(2);
  EXPECT_TRUE(fails([&] { table.get({0}, out); }, MVD_STALE));
  EXPECT_TRUE(fails([&] { table.add({0}, out); }, MVD_STALE));
}

TEST_F(SingleRows, AreWholeAndExactAmongForkedWriters) {
  constexpr int kWriters = 4;
  constexpr int kCalls = 3000;
  const Table table = session.ensure("t", {.rows = 2, .cols = 40});
  const Floats ones(40, 1);
  table.add({0}, ones);  // so that the children inherit a handle that has been used
  in_processes(kWriters, [&](int /*process*/) {
    Floats row(40);
    for (int call = 0; call < kCalls; ++call) {
      table.get({0}, row);
      ASSERT_EQ(std::ranges::count(row, row[0]), 40);
      table.add({0}, ones);
    }
  });
  Floats row(40);
  table.get({0}, row);
  EXPECT_THAT(row, Each(1 + kWriters * kCalls));
}

}  // namespace
}  // namespace mvd::test
