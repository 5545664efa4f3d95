#include "support/locks.h"
#include "support/sandbox.h"

namespace mvd::test {
namespace {

class Async : public WithDaemon {
 protected:
  // Until it is destroyed, requests wait at row 0.
  std::unique_ptr<Child> block_row() {
    const Flag locked;
    auto owner = std::make_unique<Child>([&] {
      add_with_pause(connect_mapped().open("t"), 0, [&] {
        locked.raise();
        sleep_forever();
      });
    });
    locked.await();
    return owner;
  }

  const Table table_ = session.ensure("t", {.rows = 2, .cols = 64});
  Floats ones_ = Floats(64, 1);
  Floats out_ = Floats(64);
};

TEST_F(Async, RequestsRunInOrder) {
  auto blocker = block_row();
  Floats fives(64, 5);
  const Request early = table_.add_async({0}, ones_);
  const Request set = table_.set_async({1}, fives);
  const Request add = table_.add_async(Rows::range(1, 1), ones_);
  const Request get = table_.get_async({1}, out_);
  EXPECT_FALSE(get.wait_for(20ms));
  blocker.reset();
  get.wait();
  EXPECT_THAT(out_, Each(6));
  EXPECT_TRUE(early.wait_for(0s));
}

TEST_F(Async, IdsAreCopied) {
  auto blocker = block_row();
  const Request early = table_.get_async({0}, out_);
  std::vector<int> ids = {1};
  const Request add = table_.add_async(ids, ones_);
  ids[0] = 1'000'000;
  blocker.reset();
  add.wait();
  table_.get({1}, out_);
  EXPECT_THAT(out_, Each(1));
}

TEST_F(Async, BadArgumentsFailAtOnce) {
  EXPECT_TRUE(fails([&] { (void)table_.add_async({2}, ones_); }, MVD_INVALID, {"id 2"}));
}

TEST_F(Async, ARequestOutlivesItsTableAndSession) {
  auto blocker = block_row();
  std::optional<Request> request = connect().open("t").add_async({0}, ones_);
  blocker.reset();
  request.reset();  // waits
  table_.get({0}, out_);
  EXPECT_THAT(out_, Each(1));
}

TEST_F(Async, AForkedChildMakesRequestsOfItsOwn) {
  std::optional<Request> parents = table_.add_async({1}, ones_);
  parents->wait();
  in_processes(1, [&](int) {
    EXPECT_TRUE(fails([&] { parents->wait(); }, MVD_INVALID, {"forked"}));
    parents.reset();
    table_.add_async({1}, ones_).wait();
  });
  table_.get({1}, out_);
  EXPECT_THAT(out_, Each(2));
}

}  // namespace
}  // namespace mvd::test
