#include "ops/bags.h"

#include "base/error.h"
#include "base/scratch.h"

namespace mvd::core {
namespace {

void check_list(const mvd_rows& list, const char* what) {
  if (!has_ids(list)) fail(MVD_INVALID, "{} must be a list of integers", what);
  check_optional_list(list, what);
  if (list.count > kMaxStepIds)
    fail(MVD_LIMIT, "{} are {}, which is past the limit of {}", what, list.count, kMaxStepIds);
}

void check_weights(const Schema& shard, const mvd_bags& given) {
  if (given.weight_count == 0 && (given.weights == nullptr || given.ids.count == 0)) return;
  if (given.pooling != MVD_POOL_SUM)
    fail(MVD_INVALID, "table '{}': only a sum takes weights", shard.name());
  const mvd_type type = shard.spec().type;
  if (given.weight_type != type || given.weight_count != given.ids.count) {
    fail(MVD_INVALID, "table '{}': the ids need {} weights of {}, but there are {} of {}",
         shard.name(), given.ids.count, type_name(type), given.weight_count,
         type_name(given.weight_type));
  }
  if (is_null_or_misaligned(given.weights, element_bytes(type))) {
    fail(MVD_INVALID, "table '{}': the pointer to the weights is null or misaligned", shard.name());
  }
}

void check_winners(const Schema& shard, const mvd_bags& given, const Call& buffer) {
  const bool needed = given.pooling == MVD_POOL_MAX && buffer.verb != Verb::kGet;
  if (given.winner_count == 0 && (!needed || buffer.count == 0)) return;
  if (given.pooling != MVD_POOL_MAX)
    fail(MVD_INVALID, "table '{}': only a maximum has winners", shard.name());
  if (given.winner_count != buffer.count) {
    fail(MVD_INVALID, "table '{}': {} pooled elements need as many winners, but there are {}",
         shard.name(), buffer.count, given.winner_count);
  }
  if (is_null_or_misaligned(given.winners, sizeof *given.winners)) {
    fail(MVD_INVALID, "table '{}': the pointer to the winners is null or misaligned", shard.name());
  }
}

// From `memory`, or else from this thread's own.
template <class T>
std::span<T> take(Scratch<T>& scratch, std::pmr::memory_resource* memory, std::size_t count) {
  if (memory == nullptr) return scratch.take(count);
  return {std::pmr::polymorphic_allocator<T>(memory).allocate(count), count};
}

// Stores them less the first, and returns whether they never fall or pass `last`.
template <class T>
bool narrow_offsets(const T* offsets, std::uint64_t last, std::span<std::uint32_t> narrow) {
  const T first = offsets[0];
  unsigned falls = 0;
  narrow[0] = 0;
  for (std::size_t at = 1; at < narrow.size(); ++at) {
    falls |= offsets[at] < offsets[at - 1] ? 1 : 0;
    narrow[at] = static_cast<std::uint32_t>(offsets[at] - first);
  }
  return falls == 0 && offsets[narrow.size() - 1] <= last;
}

// With `memory` they are a feature's, which may pick any stretch of the ids.
std::span<std::uint32_t> checked_offsets(const Schema& shard, const mvd_bags& given,
                                         std::pmr::memory_resource* memory) try {
  if (given.ids.form != kRowsOfStringKeys) check_list(given.ids, "the bags' ids");
  check_list(given.offsets, "the bags' offsets");
  const Ids offsets = ids_of(given.offsets);
  thread_local Scratch<std::uint32_t> scratch;
  const std::span<std::uint32_t> narrow = take(scratch, memory, offsets.count);
  const std::uint64_t ids = given.ids.count;
  const bool rises =
      offsets.count > 0 &&
      (offsets.wide ? narrow_offsets(static_cast<const std::uint64_t*>(offsets.data), ids, narrow)
                    : narrow_offsets(static_cast<const std::uint32_t*>(offsets.data), ids, narrow));
  if (memory == nullptr) {
    if (!rises || narrow.back() != ids) check_offsets(given.offsets, ids, "the offsets", "ids");
    return narrow;
  }
  if (!rises) fail(MVD_INVALID, "the offsets must rise, and stay within the {} ids", ids);
  return narrow;
} catch (const Error& error) {
  fail(error.status(), "table '{}': {}", shard.name(), error.what());
}

void drop_padding(const Schema& shard, const mvd_bags& given, std::span<std::uint32_t> offsets,
                  std::pmr::memory_resource* memory, Bags& bags) {
  thread_local Scratch<std::uint64_t> id_scratch;
  thread_local Scratch<std::uint32_t> position_scratch;
  const std::span<std::uint64_t> ids = take(id_scratch, memory, bags.ids.count);
  const std::span<std::uint32_t> positions = take(position_scratch, memory, bags.ids.count);
  const auto padding = static_cast<std::uint64_t>(*given.padding);
  const std::uint64_t last = shard.is_keyed() ? UINT64_MAX : shard.spec().rows - 1;
  std::uint32_t kept = 0;
  std::uint32_t position = 0;
  for (std::uint32_t& end : offsets) {
    for (; position < end; ++position) {
      const std::uint64_t id = bags.ids[position];
      if (id > last && id != padding) shard.reject_id(given.ids, position);
      ids[kept] = id;
      positions[kept] = position;
      kept += id != padding ? 1 : 0;
    }
    end = kept;
  }
  bags.ids = {ids.data(), kept};
  bags.positions = positions.data();
  if (bags.weights == nullptr) return;
  visit_type(shard.spec().type, [&]<class T>(T) {
    thread_local Scratch<T> scratch;
    T* const weights = take(scratch, memory, kept).data();
    for (std::size_t entry = 0; entry < kept; ++entry)
      weights[entry] = static_cast<const T*>(given.weights)[positions[entry]];
    bags.weights = weights;
  });
}

void check_winners_are_members(const Schema& shard, const Bags& bags) {
  const std::size_t cols = shard.spec().cols;
  for (std::size_t bag = 0; bag < bags.count(); ++bag) {
    if (bags.offsets[bag] == bags.offsets[bag + 1]) continue;
    const std::size_t first = bags.position(bags.offsets[bag]);
    const std::size_t last = bags.position(bags.offsets[bag + 1] - 1);
    for (const std::int64_t winner : std::span(bags.winners + bag * cols, cols)) {
      if (static_cast<std::size_t>(winner) - first <= last - first) continue;
      fail(MVD_INVALID,
           "table '{}': winner {} is no position in bag {}; pass the winners that pooling these "
           "bags stored",
           shard.name(), winner, bag);
    }
  }
}

void check_pooling(const Schema& shard, const mvd_bags& given) {
  shard.check_key_type(given.ids);
  if (!is_floating(shard.spec().type)) {
    fail(MVD_INVALID, "table '{}': pooling needs f32 or f64, not {}", shard.name(),
         type_name(shard.spec().type));
  }
  if (given.pooling < 0 || given.pooling > MVD_POOL_MAX) {
    fail(MVD_INVALID, "table '{}': pooling {} is unknown", shard.name(), given.pooling);
  }
}

Bags bags_of(const Schema& shard, const mvd_bags& given, std::span<std::uint32_t> offsets,
             const Call& buffer, std::pmr::memory_resource* memory) {
  shard.check_buffer(buffer, shard.spec().type, offsets.size() - 1, shard.spec().cols);
  check_winners(shard, given, buffer);
  Bags bags{.pooling = given.pooling,
            .given_ids = given.ids,
            .ids = ids_of(given.ids),
            .offsets = offsets,
            .positions = nullptr,
            .weights = given.weight_count > 0 ? given.weights : nullptr,
            .winners = given.winner_count > 0 ? given.winners : nullptr};
  if (given.padding != nullptr) {
    drop_padding(shard, given, offsets, memory, bags);
  } else {
    shard.check_ids(given.ids);
  }
  if (bags.winners != nullptr && buffer.verb != Verb::kGet) check_winners_are_members(shard, bags);
  return bags;
}

}  // namespace

Bags checked_bags(const Schema& shard, const mvd_bags& given, const Call& buffer) {
  check_pooling(shard, given);
  const std::span<std::uint32_t> offsets = checked_offsets(shard, given, nullptr);
  check_weights(shard, given);
  return bags_of(shard, given, offsets, buffer, nullptr);
}

Bags checked_feature(const Schema& shard, mvd_bags given, Call buffer, std::size_t stride,
                     std::pmr::memory_resource& memory) {
  check_pooling(shard, given);
  const std::span<std::uint32_t> offsets = checked_offsets(shard, given, &memory);
  check_weights(shard, given);
  const std::uint64_t first = ids_of(given.offsets)[0];
  given.ids = slice_of(given.ids, first, offsets.back());
  if (given.weight_count > 0)
    given.weights =
        static_cast<const std::byte*>(given.weights) + first * element_bytes(given.weight_type);

  const std::size_t rows = offsets.size() - 1;
  const std::size_t cols = shard.spec().cols;
  if (stride == 0) stride = cols;
  if (stride < cols ||
      (rows > 0 && (buffer.count < cols || (buffer.count - cols) / stride < rows - 1))) {
    fail(MVD_INVALID,
         "table '{}': {} rows of {} columns that start {} apart do not fit in {} elements",
         shard.name(), rows, cols, stride, buffer.count);
  }
  buffer.count = rows * cols;
  Bags bags = bags_of(shard, given, offsets, buffer, &memory);
  bags.stride = stride;
  return bags;
}

}  // namespace mvd::core
