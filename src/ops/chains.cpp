#include "ops/chains.h"

#include <algorithm>
#include <bit>

#include "base/golden_ratio.h"
#include "base/limits.h"
#include "base/scratch.h"

namespace mvd::core {

Chains& Chains::of_thread() {
  thread_local Scratch<Chains> scratch;
  return scratch.take(1)[0];
}

void Chains::link(const Ids given) {
  // A cell has the latest id that hashed to it, and below that its position.
  constexpr unsigned kPositionBits = 16;
  static_assert(kMaxTableBytes / 4 < UINT64_MAX >> kPositionBits);
  const unsigned bits = std::countr_zero(std::min(std::bit_ceil(2 * given.count + 2), kMostIds));
  std::fill_n(cells.begin(), std::size_t{1} << bits, UINT64_MAX);
  std::fill_n(next.begin(), given.count, kEnd);

  std::size_t found = 0;
  for (std::size_t at = 0; at < given.count; ++at) {
    const std::uint64_t id = given[at];
    std::uint64_t& cell = cells[id * kGoldenRatio >> (64 - bits)];
    const std::uint64_t earlier = std::min<std::uint64_t>(cell ^ id << kPositionBits, kMostIds);
    cell = id << kPositionBits | at;
    next[earlier] = static_cast<std::uint16_t>(at);
    ids[found] = id;
    first[found] = static_cast<std::uint16_t>(at);
    found += earlier / kMostIds;
  }
  count = found;
}

}  // namespace mvd::core
