#include "ops/repeats.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "base/golden_ratio.h"
#include "base/scratch.h"

namespace mvd::core {
namespace {

struct Links {
  explicit Links(std::size_t count) {
    thread_local Scratch<std::uint64_t> wide;
    thread_local Scratch<std::uint32_t> narrow;
    distinct = wide.take(count);
    const std::span<std::uint32_t> both = narrow.take(2 * count);
    first = both.first(count);
    next = both.last(count);
  }

  std::span<std::uint64_t> distinct;
  std::span<std::uint32_t> first;
  std::span<std::uint32_t> next;
};

// Its high bits depend on all of the id's. One product alone would cluster ids of some strides.
std::uint64_t scrambled(std::uint64_t id) {
  const std::uint64_t product = id * kGoldenRatio;
  return (product ^ product >> 32) * kGoldenRatio;
}

}  // namespace

Repeats find_repeats(const Ids ids) {
  const Links links(ids.count);
  // A quarter full at most, since a collision costs a mispredicted branch.
  thread_local Scratch<std::uint32_t> scratch;
  const std::span<std::uint32_t> table = scratch.take(std::bit_ceil(4 * ids.count));
  std::ranges::fill(table, 0);  // place 0 is taken by the last id, if at all
  const int shift = std::countl_zero(table.size()) + 1;

  // From the back, so that a position is linked in front of the later ones with its id.
  auto front = static_cast<std::uint32_t>(ids.count);
  for (auto position = front; position-- > 0;) {
    const std::uint64_t id = ids[position];
    std::size_t cell = scrambled(id) >> shift;
    // Whether an id is new cannot be predicted. So each is put in the next free place, which an
    // empty cell stands for, and which stays free unless that is where the id is found.
    links.distinct[front - 1] = id;
    links.first[front - 1] = Repeats::kEnd;
    std::uint32_t place = std::max(table[cell], front - 1);
    while (links.distinct[place] != id) [[unlikely]] {
        cell = (cell + 1) & (table.size() - 1);
        place = std::max(table[cell], front - 1);
      }
    table[cell] = place;
    front = std::min(front, place);
    links.next[position] = std::exchange(links.first[place], position);
  }
  return {links.distinct.subspan(front), links.first.subspan(front), links.next};
}

Repeats without_repeats(std::uint64_t first_id, std::size_t count) {
  const Links links(count);
  std::iota(links.distinct.begin(), links.distinct.end(), first_id);
  std::iota(links.first.begin(), links.first.end(), 0);
  std::ranges::fill(links.next, Repeats::kEnd);
  return {links.distinct, links.first, links.next};
}

}  // namespace mvd::core
