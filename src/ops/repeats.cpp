#include "ops/repeats.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "base/golden_ratio.h"
#include "base/scratch.h"

namespace mvd::core {
namespace {

std::span<std::uint64_t> room_for_ids(std::size_t count) {
  thread_local Scratch<std::uint64_t> scratch;
  return scratch.take(count);
}

struct Links {
  explicit Links(std::size_t count) {
    thread_local Scratch<std::uint32_t> narrow;
    const std::span<std::uint32_t> both = narrow.take(2 * count);
    first = both.first(count);
    next = both.last(count);
  }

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
  const std::span<std::uint64_t> distinct = room_for_ids(ids.count);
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
    distinct[front - 1] = id;
    links.first[front - 1] = Repeats::kEnd;
    std::uint32_t place = std::max(table[cell], front - 1);
    while (distinct[place] != id) [[unlikely]] {
        cell = (cell + 1) & (table.size() - 1);
        place = std::max(table[cell], front - 1);
      }
    table[cell] = place;
    front = std::min(front, place);
    links.next[position] = std::exchange(links.first[place], position);
  }
  return {distinct.subspan(front), links.first.subspan(front), links.next};
}

Places find_places(const Ids ids, std::uint64_t rows) {
  // A cell has an id in its high half, and that id's place in its low.
  constexpr std::uint64_t kEmpty = UINT64_MAX;
  const Links links(ids.count);
  const std::span<std::uint64_t> distinct = room_for_ids(ids.count);
  thread_local Scratch<std::uint64_t> scratch;
  const std::size_t cells = std::bit_ceil(4 * ids.count);
  const bool is_direct = rows <= cells;
  const std::span<std::uint64_t> table = scratch.take(is_direct ? rows : cells);
  std::ranges::fill(table, kEmpty);
  const int shift = std::countl_zero(cells) + 1;

  // As above, no branch asks whether an id is new.
  std::uint64_t count = 0;
  for (std::size_t position = 0; position < ids.count; ++position) {
    const std::uint64_t id = ids[position];
    const std::uint64_t if_new = id << 32 | count;
    std::size_t cell = is_direct ? id : scrambled(id) >> shift;
    while (std::min(table[cell] >> 32 ^ id, ~table[cell]) != 0)
      [[unlikely]] cell = (cell + 1) & (cells - 1);
    const std::uint64_t found = table[cell];
    table[cell] = std::min(found, if_new);
    links.next[position] = static_cast<std::uint32_t>(table[cell]);
    distinct[count] = id;
    count += found == kEmpty ? 1 : 0;
  }
  return {distinct.first(count), links.next};
}

Repeats without_repeats(const Places& places) {
  const Links links(places.distinct.size());
  std::iota(links.first.begin(), links.first.end(), 0);
  std::ranges::fill(links.next, Repeats::kEnd);
  return {places.distinct, links.first, links.next};
}

Repeats without_repeats(std::uint64_t first_id, std::size_t count) {
  const std::span<std::uint64_t> distinct = room_for_ids(count);
  std::iota(distinct.begin(), distinct.end(), first_id);
  return without_repeats({distinct, {}});
}

}  // namespace mvd::core
