// How the cache lines of a table's counters pass from one owner to the next.
#include "shm/counters.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <list>
#include <vector>

#include "support/segments.h"

namespace mvd::core {
namespace {

// Each of `handles_` stands for a table's handle in a session of its own.
class CounterLines : public testing::Test {
 protected:
  // Opens one, counts a call there, and returns the cache line that changed.
  std::ptrdiff_t count_as_new_client() {
    const std::span bytes(segment_.data(), Counters::kSegmentBytes);
    const std::vector before(bytes.begin(), bytes.end());
    handles_.emplace_back(Mapping(file_.get(), Counters::kSegmentBytes, true))
        .count(Event::kRead, {1, 0}, {.id = ++clients_, .control = &control_, .limit = {}});
    return (std::ranges::mismatch(bytes, before).in1 - bytes.begin()) / 64;
  }

  const Descriptor file_ = test::new_file(Counters::kSegmentBytes);
  const Mapping segment_{file_.get(), Counters::kSegmentBytes, false};
  const Control control_ = test::new_control();
  std::list<Counters> handles_;
  ClientId clients_ = 0;
};

TEST_F(CounterLines, AClosedHandlesLineIsUsedAgainAndKeepsItsCounts) {
  const std::ptrdiff_t first = count_as_new_client();
  EXPECT_NE(count_as_new_client(), first);
  handles_.pop_front();
  EXPECT_EQ(count_as_new_client(), first);
  EXPECT_EQ(handles_.back().total(Event::kRead).times, 3);
}

TEST_F(CounterLines, AViewThatOutlastsItsSessionLeavesTheLinesNextOwnerAlone) {
  const std::ptrdiff_t first = count_as_new_client();
  const std::ptrdiff_t second = count_as_new_client();
  // Once none is free, the first is taken from its dead owner.
  while (count_as_new_client() != first) ASSERT_LE(clients_, Counters::kLines);
  handles_.pop_front();
  handles_.pop_front();
  EXPECT_EQ(count_as_new_client(), second);
  EXPECT_EQ(handles_.back().total(Event::kRead).times, clients_);
}

}  // namespace
}  // namespace mvd::core
