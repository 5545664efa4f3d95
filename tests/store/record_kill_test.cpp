// Death inside the changes that have several pieces: a step, and the insertion or erasure of a key.
#include <csignal>
#include <numeric>
#include <random>
#include <thread>

#include "support/locks.h"
#include "support/sandbox.h"

namespace mvd::test {
namespace {

using Numbers = std::vector<double>;
using KeyList = std::vector<std::uint64_t>;

class RecordKill : public WithDaemon {
 protected:
  void create(Kind kind, std::uint64_t rows, std::uint64_t cols, std::optional<Evict> evict = {}) {
    table_ = session.ensure("t", {.kind = kind,
                                  .rows = rows,
                                  .cols = cols,
                                  .type = Type::f64,
                                  .init = Init::constant(1),
                                  .optimizer = {"adam", {{"lr", 1}}},
                                  .evict = evict});
    shard_ = shard_of("t");
    ids_.resize(rows);
    std::iota(ids_.begin(), ids_.end(), 0);
    if (kind == Kind::keyed) ids_ = colliding_keys(*shard_, rows);
  }

  void step(std::size_t first, std::size_t count) const {
    table_->step(std::span(ids_).subspan(first, count), Numbers(count * table_->cols(), 0.5));
  }

  // All that a client can learn. The state comes first, since reading it repairs; reading single
  // elements does not.
  [[nodiscard]] Numbers everything() const {
    Numbers all(ids_.size());
    table_->get_state("steps", ids_, all);
    Numbers part(ids_.size() * table_->cols());
    for (const std::string& name : Words{"m", "v", ""}) {
      name.empty() ? table_->get(ids_, part) : table_->get_state(name, ids_, part);
      all.insert(all.end(), part.begin(), part.end());
    }
    if (shard_->index() == nullptr) return all;
    const KeyList keys = table_->keys();
    all.push_back(static_cast<double>(table_->key_count()));
    for (const std::uint64_t id : ids_)
      all.push_back(static_cast<double>(std::ranges::count(keys, id)));
    return all;
  }

  std::optional<Table> table_;
  std::shared_ptr<const core::Shard> shard_;
  KeyList ids_;
};

class RecordKillAtEachStore : public RecordKill {
 protected:
  using Image = std::vector<std::vector<std::byte>>;

  // Those parts of the segment that have memory.
  [[nodiscard]] std::vector<SteppedChild::Memory> memory() const {
    const core::Layout& layout = shard_->layout();
    if (!layout.grows) return {{shard_->mapping().data(), layout.data_offset + layout.body_bytes}};
    std::vector<SteppedChild::Memory> parts;
    for (const auto [offset, bytes] : layout.extents_for(shard_->index()->ready()))
      parts.emplace_back(shard_->mapping().data() + offset, bytes);
    return parts;
  }
  void put_back(const Image& image) const {
    auto next = image.begin();
    for (const SteppedChild::Memory part : memory())
      std::ranges::copy(*next++, const_cast<std::byte*>(part.data()));
  }

  void SetUp() override {
    if (!SteppedChild::is_allowed()) GTEST_SKIP() << "ptrace is not allowed here";
  }

  // The segment after each store that `call` makes to it, in a process that is then killed.
  std::vector<Image> images_of(const std::function<void()>& call) {
    SteppedChild writer([&] { step(0, 0); }, call);
    daemon().stop();
    std::vector<Image> images;
    while (writer.run_until_changed(memory(), 1)) {
      Image& image = images.emplace_back();
      for (const SteppedChild::Memory part : memory()) image.emplace_back(part.begin(), part.end());
    }
    return images;
  }

  // Puts each image back, as if the writer had died there, and expects all of `call` or none of it.
  void expect_atomic(const std::function<void()>& call) {
    const Numbers before = everything();
    const std::vector<Image> images = images_of(call);
    const Numbers after = everything();
    ASSERT_NE(before, after);
    bool done = false;
    bool torn_by_control = false;
    for (const Image& image : images) {
      put_back(image);
      const Numbers found = everything();
      done = done || found == after;
      ASSERT_EQ(found, done ? after : before) << "after store " << &image - images.data();
      expect_every_row_usable();

      // The control: a repair that knows only a change's first piece.
      put_back(image);
      for (std::size_t slot = 0; slot < shard_->layout().slot_count; ++slot)
        shard_->stripes().slot(slot).further[0] = 0;
      const Numbers half = everything();
      torn_by_control = torn_by_control || (half != before && half != after);
    }
    EXPECT_TRUE(done);
    EXPECT_TRUE(torn_by_control);
    put_back(images.back());
    daemon().signal(SIGCONT);
  }

  // No row was lost, given out twice, or left with state.
  void expect_every_row_usable() const {
    if (shard_->index() == nullptr) return;
    table_->erase(ids_);
    Numbers values(ids_.size() * table_->cols());
    std::iota(values.begin(), values.end(), 0);
    table_->set(ids_, values);
    Numbers found(values.size());
    table_->get(ids_, found);
    EXPECT_EQ(found, values);
    table_->get_state("v", ids_, found);
    EXPECT_THAT(found, Each(0));
  }
};

TEST_F(RecordKillAtEachStore, KeepsARowWithItsState) {
  create(Kind::matrix, 3, 11);
  step(0, 3);
  expect_atomic([&] { step(1, 1); });
}

TEST_F(RecordKillAtEachStore, KeepsAChunkOfAnArrayWithItsState) {
  create(Kind::array, 20, 1);
  step(3, 2);
  expect_atomic([&] { table_->step(Numbers(20, 0.5)); });
}

TEST_F(RecordKillAtEachStore, ResetsAllOfARowsStateOrNone) {
  create(Kind::matrix, 3, 11);
  step(0, 3);
  expect_atomic([&] { table_->reset_state({1}); });
}

TEST_F(RecordKillAtEachStore, SetsTheStateOfANewKeyWholeOrNotAtAll) {
  create(Kind::keyed, 7, 3);
  expect_atomic([&] { table_->set_state("m", KeyList{ids_[0]}, Numbers(3, 2)); });
}

TEST_F(RecordKillAtEachStore, InsertsAKeyWholeOrNotAtAll) {
  create(Kind::keyed, 7, 3);
  expect_atomic([&] { table_->add(KeyList{ids_[0]}, Numbers(3, 2)); });
  step(1, 4);
  expect_atomic([&] { step(5, 1); });  // into the chain
  table_->erase(KeyList{ids_[2]});
  expect_atomic([&] { step(6, 1); });  // into a row that was used before
}

TEST_F(RecordKillAtEachStore, ErasesAKeyWholeOrNotAtAll) {
  create(Kind::keyed, 8, 3);
  step(0, 8);
  // From inside the chain, from its head, from a bucket with a chain, and from one without.
  for (const int which : {6, 7, 1, 2}) expect_atomic([&] { table_->erase(KeyList{ids_[which]}); });
}

// The eviction and the insertion are a commit each, so a kill may fall between them.
TEST_F(RecordKillAtEachStore, EvictsAKeyWholeOrNotAtAll) {
  create(Kind::keyed, 7, 3, Evict());
  step(0, 7);
  const std::uint64_t other = ids_.back() + 1;
  const Numbers before = everything();
  const std::vector<Image> images = images_of([&] { table_->add(KeyList{other}, Numbers(3, 2)); });
  std::vector<Numbers> states;
  for (const Image& image : images) {
    put_back(image);
    if (const Numbers found = everything(); states.empty() || found != states.back())
      states.push_back(found);
    step(0, 7);  // which takes every row, and so must be able to evict any key
    EXPECT_THAT(table_->keys(), testing::UnorderedElementsAreArray(ids_));
  }
  ASSERT_EQ(states.size(), 3);
  EXPECT_EQ(states[0], before);
  EXPECT_EQ(states[1][0], 0) << "the oldest key's count of steps";
  daemon().signal(SIGCONT);
}

// One stripe's bucket, with a chain, splits after the insertion's own commit.
TEST_F(RecordKillAtEachStore, SplitsABucketWithNoKeyLostOrDoubled) {
  table_ = session.ensure(
      "t", {.kind = Kind::keyed, .cols = 1, .type = Type::f64, .optimizer = {"sgd"}});
  shard_ = shard_of("t");
  const core::KeyIndex& index = *shard_->index();
  ids_ = colliding_keys(*shard_, 22);
  Numbers values(ids_.size());
  std::iota(values.begin(), values.end(), 1);
  const auto put = [&](std::size_t first, std::size_t count) {
    table_->set(std::span(ids_).subspan(first, count), std::span(values).subspan(first, count));
  };
  put(0, 20);
  KeyList crowd;
  for (std::uint64_t key = 1; crowd.size() < 3 * core::KeyIndex::kStripesIfGrowing; ++key) {
    if (index.stripe_of_key(key) != index.stripe_of_key(0)) crowd.push_back(key);
  }
  table_->set(crowd, Numbers(crowd.size()));
  table_->erase(crowd);

  const std::vector<Image> images = images_of([&] { put(20, 1); });
  EXPECT_GT(images.size(), 60) << "no key moved";
  Numbers found(20);
  for (const Image& image : images) {
    put_back(image);
    table_->get(std::span(ids_).first(20), found);
    ASSERT_TRUE(std::equal(found.begin(), found.end(), values.begin()));
    const std::size_t keys = table_->key_count();
    ASSERT_EQ(table_->erase(std::span(ids_).first(10)), 10);
    put(21, 1);  // which finishes the split
    ASSERT_EQ(table_->erase(ids_), keys - 9);
    ASSERT_EQ(table_->key_count(), 0);
  }
  daemon().signal(SIGCONT);
}

// The text and the key are a commit each, and a row that has only the text stays free.
TEST_F(RecordKillAtEachStore, InsertsAndErasesAStringWholeAndLosesNoCell) {
  table_ = session.ensure("t", {.kind = Kind::keyed,
                                .rows = 3,
                                .cols = 1,
                                .type = Type::f64,
                                .optimizer = {"sgd"},
                                .key_type = KeyType::string});
  shard_ = shard_of("t");
  const Words keys = {std::string(400, 'a'), std::string(30, 'b'), std::string(90, 'c')};
  table_->set(std::span(keys).first(2), Numbers{1, 2});
  table_->erase({keys[1]});  // so that the next takes both free and fresh cells
  const std::vector<std::function<void()>> calls = {[&] { table_->set({keys[2]}, Numbers{3}); },
                                                    [&] { table_->erase({keys[2]}); }};
  for (const auto& call : calls) {
    const std::vector<Image> images = images_of(call);
    std::vector<Words> states;
    for (const Image& image : images) {
      put_back(image);
      if (const Words found = table_->keys<std::string>(); states.empty() || found != states.back())
        states.push_back(found);
      Numbers values(3);
      table_->get(keys, values);
      ASSERT_THAT(values, ElementsAre(1, 0, states.back().size() == 2 ? 3 : 0));
      table_->set(keys, Numbers{4, 5, 6});
      ASSERT_EQ(table_->keys<std::string>(), keys);
      ASSERT_EQ(shard_->index()->text()->taken(), 14 + 1 + 3);
    }
    EXPECT_THAT(states, testing::UnorderedElementsAre(Words{keys[0]}, Words{keys[0], keys[2]}));
    put_back(images.back());
    daemon().signal(SIGCONT);
  }
}

TEST_F(RecordKillAtEachStore, AdmitsNoKeyEarlyAndEachInTheEnd) {
  table_ = session.ensure(
      "t",
      {.kind = Kind::keyed, .cols = 1, .type = Type::f64, .optimizer = {"sgd"}, .admit_after = 2});
  shard_ = shard_of("t");
  table_->admit(Rows::range(100, 20));  // so that no daemon is needed for rows
  table_->add({1}, Numbers{1});
  const KeyList keys = {1, 2};
  for (const Image& image : images_of([&] { table_->add(keys, Numbers{1, 1}); })) {
    put_back(image);
    Numbers before(2);
    table_->get(keys, before);
    ASSERT_THAT(before, ElementsAre(testing::AnyOf(0, 1), 0));
    for (int turn = 0; turn < 2; ++turn) table_->add(keys, Numbers{1, 1});
    Numbers after(2);
    table_->get(keys, after);
    ASSERT_THAT(after, ElementsAre(before[0] + 2, testing::AnyOf(1, 2)));
  }
  daemon().signal(SIGCONT);
}

// Each step of gradient 0.5 takes 1 from every weight, so weights and step count must agree.
TEST_F(RecordKill, AtRandomLeavesAKeyedTableWhole) {
  create(Kind::keyed, 12, 20);
  const Shared<std::atomic<int>> calls;
  std::mt19937 random(5);
  for (int round = 0; round < 40 && !HasFailure(); ++round) {
    const auto work = [&] {
      for (int turn = 0;; turn = ++*calls) {
        step(0, ids_.size());
        table_->erase(std::span(ids_).subspan(turn % 6, 7));
      }
    };
    Child first(work);
    Child second(work);
    const int seen = *calls;
    ASSERT_TRUE(eventually([&] { return *calls > seen + 20; }));
    for (Child* victim : {&first, &second}) {
      std::this_thread::sleep_for(random() % 200 * 1us);
      victim->kill();
    }
    Numbers weights(ids_.size() * 20);
    Numbers steps(ids_.size());
    table_->get(ids_, weights);
    table_->get_state("steps", ids_, steps);
    for (std::size_t at = 0; at < weights.size(); ++at)
      ASSERT_NEAR(weights[at], 1 - steps[at / 20], 1e-3);
    const auto present = static_cast<std::size_t>(
        std::ranges::count_if(steps, [](double count) { return count > 0; }));
    EXPECT_EQ(table_->keys().size(), present);
    EXPECT_EQ(table_->key_count(), present);
  }
  step(0, ids_.size());
  EXPECT_GT(stat("t")["repairs"], 0) << "no kill fell inside a lock";
}

}  // namespace
}  // namespace mvd::test
