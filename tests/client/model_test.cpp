// Objects that are replaced together and read together.
#include <csignal>

#include "support/sandbox.h"

namespace mvd::test {
namespace {

class Models : public WithDaemon {
 protected:
  void stage(const Transaction& version, float value) const {
    const PublishOptions options = {.replace = true, .transaction = version};
    session.publish("a", {.rows = 2000, .cols = 1}, Rows::all(), Floats(2000, value), options);
    session.publish("b", {.kind = Kind::keyed, .cols = 1}, {7}, Floats{value}, options);
    const Floats entry = {value};
    Sparse::copy_of(row_major(entry, 1, 1), SparseFormat::csr, Type::f32)
        .publish(session, "c", options);
  }
  void publish(float value) const {
    const Transaction version(session);
    stage(version, value);
    version.commit();
  }

  static Floats values_of(const Model& model) {
    Floats values(3);
    model.table("a").get({1999}, std::span(values).first(1));
    model.table("b").get({7}, std::span(values).subspan(1, 1));
    values[2] = *static_cast<const float*>(model.sparse("c").arrays().values);
    return values;
  }

  const Words names_ = {"a", "b", "c"};
};

TEST_F(Models, AReaderNeverMixesTwoVersions) {
  constexpr int kLast = 40;
  publish(1);
  Model model(session, names_);
  const Model first = model;
  Child writer([&] {
    for (int version = 2; version <= kLast; ++version) publish(static_cast<float>(version));
  });
  for (Floats values(1); values[0] < kLast;) {
    values = values_of(model = model.latest());
    ASSERT_THAT(values, Each(values[0]));
  }
  EXPECT_EQ(writer.wait(), 0);
  EXPECT_TRUE(first.outdated());
  EXPECT_THAT(values_of(first), Each(1));
  EXPECT_TRUE(fails([&] { std::ignore = model.table("c"); }, MVD_NOT_FOUND, {"'c'"}));
}

TEST_F(Models, ATransactionThatIsDroppedKilledOrRefusedChangesNothing) {
  publish(1);
  const Json memory = stat()["memory_used"];
  stage(Transaction(session), 2);
  const auto die_before_commit = [&] {
    const Transaction version(session);
    stage(version, 3);
    raise(SIGKILL);
  };
  EXPECT_EQ(Child(die_before_commit).wait(), 128 + SIGKILL);
  {
    const Transaction version(session);
    const TableSpec small = {.rows = 1, .cols = 1};
    session.publish("d", small, Rows::all(), Floats{4}, {.transaction = version});
    stage(version, 4);
    EXPECT_TRUE(fails([&] { stage(version, 4); }, MVD_EXISTS, {"transaction", "'a'"}));
    EXPECT_TRUE(fails([&] { std::ignore = session.open("d"); }, MVD_NOT_FOUND));
    EXPECT_TRUE(fails([&] { connect().convert("a", Type::f16, "e", {.transaction = version}); },
                      MVD_INVALID, {"another session"}));
    session.ensure("d", small);
    EXPECT_TRUE(fails([&] { version.commit(); }, MVD_EXISTS, {"'d'"}));
    session.remove("d");
  }
  EXPECT_THAT(values_of({session, names_}), Each(1));
  EXPECT_TRUE(eventually([&] { return stat()["memory_used"] == memory; }));
}

}  // namespace
}  // namespace mvd::test
