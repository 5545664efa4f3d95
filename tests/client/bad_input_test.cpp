// Each error names its cause and the numbers, and changes nothing.
#include <cmath>

#include "support/sandbox.h"

namespace mvd::test {
namespace {

class BadInput : public WithDaemon {
 protected:
  void TearDown() override {
    EXPECT_THAT(all_of(table_), Each(7));
    EXPECT_EQ(stat()["objects"], 1);
  }

  testing::AssertionResult refuses(const TableSpec& spec, mvd_status status, const Words& parts,
                                   const std::string& name = "new") {
    return fails([&] { session.ensure(name, spec); }, status, parts);
  }

  const Table table_ = session.ensure("t", {.rows = 10, .cols = 2, .init = Init::constant(7)});
};

TEST_F(BadInput, AnIdOutOfRangeRefusesTheWholeBatch) {
  Floats values(6, 1);
  const auto refuses_ids = [&](Rows ids, const Words& parts) {
    EXPECT_TRUE(fails([&] { table_.add(ids, values); }, MVD_INVALID, parts));
    EXPECT_TRUE(fails([&] { table_.set(ids, values); }, MVD_INVALID, parts));
    EXPECT_TRUE(fails([&] { table_.get(ids, values); }, MVD_INVALID, parts));
  };
  refuses_ids({0, 1, 10}, {"'t'", "id 10", "position 2", "10 rows"});
  refuses_ids(std::array{0, -1, 2}, {"id -1", "position 1"});
  refuses_ids({0, 1, INT64_MIN}, {"id -9223372036854775808"});
  refuses_ids({0, 1, (1LL << 32) + 1}, {"id 4294967297"});
  refuses_ids(std::array{0U, 1U, ~0U}, {"id 4294967295"});
  refuses_ids(Rows::range(8, 3), {"3 rows from row 8", "10 rows"});
  refuses_ids(Rows::range(UINT64_MAX, 3), {"18446744073709551615"});
  EXPECT_THAT(values, Each(1));
}

TEST_F(BadInput, ABufferOfTheWrongSizeOrType) {
  EXPECT_TRUE(fails([&] { table_.add({0, 1}, Floats(3)); }, MVD_INVALID, {"need 4", "has 3"}));
  EXPECT_TRUE(fails([&] { table_.set(Floats(21)); }, MVD_INVALID, {"need 20", "has 21"}));
  EXPECT_TRUE(fails([&] { table_.set(std::vector<double>(20)); }, MVD_INVALID, {"f32", "f64"}));
  EXPECT_TRUE(fails([&] { table_.set(std::vector<int>(20)); }, MVD_INVALID, {"f32", "i32"}));
}

TEST_F(BadInput, ASpecThatDiffersFromTheTables) {
  EXPECT_TRUE(refuses({.rows = 10, .cols = 3}, MVD_MISMATCH, {"10 x 2", "10 x 3"}, "t"));
  EXPECT_TRUE(
      refuses({.rows = 10, .cols = 2, .type = Type::i32}, MVD_MISMATCH, {"f32", "i32"}, "t"));
  EXPECT_TRUE(refuses({.rows = 10, .cols = 2, .locking = Locking::hogwild}, MVD_MISMATCH,
                      {"hogwild"}, "t"));
  EXPECT_TRUE(
      refuses({.rows = 10, .cols = 2, .lifetime = Lifetime::job}, MVD_MISMATCH, {"job"}, "t"));
  EXPECT_TRUE(refuses({.rows = 10, .cols = 2, .init = Init::constant(8)}, MVD_MISMATCH,
                      {"constant(7)", "constant(8)"}, "t"));
  session.ensure("t", {.rows = 10, .cols = 2});
}

TEST_F(BadInput, AShapeThatCannotBe) {
  EXPECT_TRUE(refuses({.rows = 0, .cols = 4}, MVD_INVALID, {"0 x 4"}));
  EXPECT_TRUE(refuses({.rows = 4}, MVD_INVALID, {"4 x 0"}));
  EXPECT_TRUE(refuses({.kind = Kind::array, .rows = 4, .cols = 2}, MVD_INVALID, {"array", "2"}));
  EXPECT_TRUE(refuses({.rows = 1ULL << 32, .cols = 1ULL << 32}, MVD_LIMIT,
                      {"4294967296 x 4294967296", "overflow"}));
  EXPECT_TRUE(
      refuses({.rows = 1ULL << 40, .cols = 8}, MVD_NO_MEMORY, {"needs 32.0 TiB", "available"}));
}

TEST_F(BadInput, InitialValuesThatCannotBe) {
  const auto with = [](Init init, Type type = Type::f32) {
    return TableSpec{.rows = 1, .cols = 1, .type = type, .init = init};
  };
  EXPECT_TRUE(refuses(with(Init::constant(NAN)), MVD_INVALID, {"nan"}));
  EXPECT_TRUE(refuses(with(Init::constant(1e39)), MVD_INVALID, {"1e+39", "f32"}));
  EXPECT_TRUE(refuses(with(Init::constant(0.5), Type::i64), MVD_INVALID, {"0.5", "i64"}));
  EXPECT_TRUE(refuses(with(Init::constant(0x1p31), Type::i32), MVD_INVALID, {"2147483648"}));
  EXPECT_TRUE(refuses(with(Init::uniform(2, 1)), MVD_INVALID, {"[2, 1)"}));
  EXPECT_TRUE(refuses(with(Init::normal(0, -1)), MVD_INVALID, {"-1"}));
  EXPECT_TRUE(refuses(with(Init::normal(0, 1), Type::i32), MVD_INVALID, {"normal", "i32"}));
}

TEST_F(BadInput, ANameThatCannotBe) {
  const TableSpec spec = {.rows = 1, .cols = 1};
  EXPECT_TRUE(refuses(spec, MVD_LIMIT, {"256 bytes", "255"}, std::string(256, 'n')));
  EXPECT_TRUE(refuses(spec, MVD_INVALID, {"empty"}, ""));
  EXPECT_TRUE(refuses(spec, MVD_INVALID, {"U+001B", "byte 1"}, "a\x1b[2J"));
  EXPECT_TRUE(refuses(spec, MVD_INVALID, {"U+202E"}, std::string("a\xe2\x80") + '\xae'));
  EXPECT_TRUE(refuses(spec, MVD_INVALID, {"UTF-8"}, "caf\xe9"));
  EXPECT_TRUE(refuses(spec, MVD_INVALID, {"NUL"}, std::string("t\0x", 3)));
  EXPECT_TRUE(fails([&] { session.remove("absent"); }, MVD_NOT_FOUND, {"'absent'"}));
}

TEST_F(BadInput, NullsAndUnknownValuesInC) {
  const auto says = [](mvd_status status, const char* part) {
    EXPECT_EQ(status, MVD_INVALID);
    EXPECT_THAT(mvd_last_error(), HasSubstr(part));
  };
  mvd_table* table = table_.handle();
  std::array<float, 3> row{};
  const std::int64_t id = 0;
  says(mvd_get(nullptr, mvd_range(0, 1), MVD_F32, row.data(), 2), "NULL");
  says(mvd_add(table, mvd_range(0, 1), MVD_F32, nullptr, 2), "null");
  says(mvd_add(table, mvd_range(0, 1), MVD_F32, reinterpret_cast<char*>(row.data()) + 1, 2),
       "misaligned");
  says(mvd_add(table, mvd_ids64(nullptr, 1), MVD_F32, row.data(), 2), "null");
  says(mvd_add(table, mvd_ids64(&id, (SIZE_MAX >> 1) + 2), MVD_F32, row.data(), 2), "overflow");
  says(mvd_add(table, {99, 1, 0, &id}, MVD_F32, row.data(), 2), "99");
  says(mvd_add(table, mvd_range(0, 1), 99, row.data(), 2), "unknown type");
  says(mvd_open(session.handle(), nullptr, MVD_ACCESS_READ, &table), "NULL");
  says(mvd_open(session.handle(), "t", 7, &table), "access 7");
  says(mvd_open(session.handle(), "t", MVD_ACCESS_READ, nullptr), "NULL");
  says(mvd_ensure(session.handle(), "new", nullptr, &table), "NULL");
  says(mvd_barrier(nullptr, 1), "NULL");
  EXPECT_EQ(table, table_.handle()) << "a failed call changed its output";
}

TEST_F(BadInput, AStructFromAnotherHeader) {
  struct {
    mvd_table_spec known;
    std::uint64_t newer;
  } spec = {c_spec_of(table_), 1};
  mvd_table* table = nullptr;
  for (const std::size_t size : {std::size_t{0}, sizeof spec}) {
    spec.known.size = static_cast<std::uint32_t>(size);
    EXPECT_EQ(mvd_ensure(session.handle(), "t", &spec.known, &table), MVD_INVALID);
  }
  spec.newer = 0;
  EXPECT_EQ(mvd_ensure(session.handle(), "t", &spec.known, &table), MVD_OK);
  mvd_table_close(table);
}

TEST_F(BadInput, AShorterStructIsNeitherReadNorWrittenPastItsEnd) {
  mvd_table_spec spec = c_spec_of(table_);
  spec.size = offsetof(mvd_table_spec, init);
  spec.init = 99;
  mvd_table* table = nullptr;
  ASSERT_EQ(mvd_ensure(session.handle(), "t", &spec, &table), MVD_OK);
  spec.rows = 0;
  EXPECT_EQ(mvd_table_describe(table, &spec), MVD_OK);
  EXPECT_EQ(spec.rows, table_.rows());
  EXPECT_EQ(spec.init, 99);
  mvd_table_close(table);
}

}  // namespace
}  // namespace mvd::test
