#include "aggregator.h"

#include <algorithm>

#include "elements.h"
#include "meeting.h"

namespace multiverso::detail {
namespace {

constexpr std::size_t kChunkBytes = 256 << 10;
constexpr std::size_t kHeaderWords = 8;  // the call's type and count, and the rest of a cache line
constexpr std::int64_t kGone = -1;       // in place of the type

}  // namespace

mvd::TableSpec Aggregator::spec_for(int ranks) {
  return {.rows = static_cast<std::uint64_t>(ranks) + 1,
          .cols = kHeaderWords + kChunkBytes / sizeof(std::int64_t),
          .type = mvd::Type::i64,
          .locking = mvd::Locking::hogwild};
}

// Each rank sums its share of the elements. The barriers keep readers and writers apart.
template <class T>
void Aggregator::sum_chunk(T* data, std::size_t count) const {
  const auto ranks = static_cast<std::size_t>(group_.size());
  const auto own = static_cast<std::size_t>(group_.rank());
  const auto elements = [&](std::size_t row) {
    return reinterpret_cast<T*>(&rows_[row][kHeaderWords]);
  };
  std::copy_n(data, count, elements(own));
  meet(group_);
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    if (rows_[rank][0] == kGone) refuse("rank {} has called MV_ShutDown", rank);
    if (rows_[rank][0] != rows_[own][0]) refuse("rank {} gave another element type", rank);
    if (rows_[rank][1] != rows_[own][1])
      refuse("rank {} gave {} elements, and this one {}", rank, rows_[rank][1], rows_[own][1]);
  }
  T* const result = elements(ranks);
  const std::size_t begin = count * own / ranks;
  const std::size_t end = count * (own + 1) / ranks;
  std::copy(elements(0) + begin, elements(0) + end, result + begin);
  for (std::size_t rank = 1; rank < ranks; ++rank) {
    const T* const given = elements(rank);
    for (std::size_t i = begin; i < end; ++i) result[i] = static_cast<T>(result[i] + given[i]);
  }
  meet(group_);
  std::copy_n(result, count, data);
}

void Aggregator::leave() const { rows_[group_.rank()][0] = kGone; }

void Aggregator::sum(Type type, void* data, std::size_t count) const {
  if (data == nullptr && count > 0) refuse("the pointer to {} elements is null", count);
  rows_[group_.rank()][0] = static_cast<std::int64_t>(type);
  rows_[group_.rank()][1] = static_cast<std::int64_t>(count);
  visit_type(type, [&]<class T>(T) {
    std::size_t first = 0;
    do {
      const std::size_t some = std::min(kChunkBytes / sizeof(T), count - first);
      sum_chunk(static_cast<T*>(data) + first, some);
      first += some;
    } while (first < count);
  });
}

}  // namespace multiverso::detail
