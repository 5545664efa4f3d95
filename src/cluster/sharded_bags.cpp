// Pooled lookup on a sharded table: each shard pools its own ids of each bag.
#include <cmath>

#include "base/buffer.h"
#include "cluster/fan_out.h"
#include "store/sharding.h"

namespace mvd::core {
namespace {

// The bags that have ids on one shard, with those ids alone.
template <class T>
struct ShardBags {
  [[nodiscard]] Bags bags(const Spec& spec, mvd_pooling pooling) const {
    const mvd_rows given = listed(spec, ids);
    return {.pooling = pooling,
            .given_ids = given,
            .ids = ids_of(given),
            .offsets = offsets,
            .positions = nullptr,
            .weights = weights.empty() ? nullptr : weights.data(),
            .winners = winners.empty() ? nullptr : winners.data()};
  }

  [[nodiscard]] std::byte* row_bytes() const { return reinterpret_cast<std::byte*>(rows.data()); }

  std::vector<std::uint64_t> ids;
  std::vector<std::int64_t> positions;  // of each among the caller's ids
  std::vector<T> weights;
  std::vector<std::uint32_t> offsets;
  std::vector<std::uint32_t> numbers;  // of each bag among the caller's
  Buffer<T> rows;                      // one for each bag
  Buffer<std::int64_t> winners;
};

// With `averages`, an id's weight is one over the size of its whole bag.
template <class T>
std::vector<ShardBags<T>> split_bags(const ShardedTable& table, const Bags& bags, bool averages) {
  const Sharding sharding(table.spec(), table.shards().size());
  std::vector<ShardBags<T>> all(table.shards().size());
  for (std::uint32_t bag = 0; bag < bags.count(); ++bag) {
    const std::uint32_t size = bags.offsets[bag + 1] - bags.offsets[bag];
    for (std::size_t entry = bags.offsets[bag]; entry < bags.offsets[bag + 1]; ++entry) {
      ShardBags<T>& own = all[sharding.shard_of(bags.ids[entry])];
      if (own.numbers.empty() || own.numbers.back() != bag) {
        own.numbers.push_back(bag);
        own.offsets.push_back(static_cast<std::uint32_t>(own.ids.size()));
      }
      own.ids.push_back(sharding.in_shard(bags.ids[entry]));
      own.positions.push_back(static_cast<std::int64_t>(bags.position(entry)));
      if (averages || bags.weights != nullptr)
        own.weights.push_back(averages ? 1 / static_cast<T>(size) : bags.weight<T>(entry));
    }
  }
  for (ShardBags<T>& own : all) {
    own.offsets.push_back(static_cast<std::uint32_t>(own.ids.size()));
    own.rows.resize(own.numbers.size() * table.spec().cols);
  }
  return all;
}

// Posts make(a shard's bags) to each shard that has any, unless one would be too large.
template <class T>
void post_bags(FanOut& shards, const std::vector<ShardBags<T>>& all, const auto& make) {
  for (const ShardBags<T>& own : all) {
    check_frame_bytes(own.ids.size() * sizeof own.ids[0] +
                      own.offsets.size() * sizeof own.offsets[0] +
                      (own.weights.size() + own.rows.size()) * sizeof(T) +
                      own.winners.size() * sizeof(std::int64_t));
  }
  for (const std::size_t shard : shards.table().order()) {
    if (!all[shard].ids.empty()) shards.post(shard, make(all[shard]));
  }
}

// As on one shard, the first of equals wins, and so does the first NaN.
template <class T>
void merge_maxima(const ShardBags<T>& own, std::size_t cols, std::size_t stride, T* out,
                  std::int64_t* winners) {
  for (std::size_t i = 0; i < own.rows.size(); ++i) {
    const std::size_t at = own.numbers[i / cols] * cols + i % cols;
    T& best = out[own.numbers[i / cols] * stride + i % cols];
    const T value = own.rows[i];
    const std::int64_t position = own.positions.at(own.winners[i]);
    const bool is_tie = value == best || (std::isnan(value) && std::isnan(best));
    if (winners[at] < 0 || (is_tie ? position < winners[at] : value > best || std::isnan(value))) {
      best = value;
      winners[at] = position;
    }
  }
}

// What the shards' results are merged into. It outlasts the caller's Bags.
template <class T>
struct Pooling {
  void merge() const {
    const std::size_t count = offsets.size() - 1;
    for (std::size_t bag = 0; bag < count; ++bag) std::fill_n(out + bag * stride, cols, 0);
    if (pooling == MVD_POOL_MAX) {
      std::vector<std::int64_t> best(count * cols, -1);
      for (const ShardBags<T>& own : shards) merge_maxima(own, cols, stride, out, best.data());
      if (winners != nullptr) std::ranges::copy(best, winners);
      return;
    }
    for (const ShardBags<T>& own : shards) {
      for (std::size_t i = 0; i < own.numbers.size(); ++i) {
        T* const sum = out + own.numbers[i] * stride;
        std::transform(sum, sum + cols, &own.rows[i * cols], sum, std::plus());
      }
    }
    for (std::size_t bag = 0; pooling == MVD_POOL_MEAN && bag < count; ++bag) {
      const auto size = static_cast<T>(std::max(offsets[bag + 1] - offsets[bag], 1U));
      for (T& value : std::span(out + bag * stride, cols)) value /= size;
    }
  }

  std::vector<ShardBags<T>> shards;
  mvd_pooling pooling;
  std::vector<std::uint32_t> offsets;
  std::size_t cols;
  std::size_t stride;
  T* out;
  std::int64_t* winners;
};

template <class T>
void pool_sharded(FanOut& shards, const Bags& bags, T* out) {
  const bool is_max = bags.pooling == MVD_POOL_MAX;
  const auto pooling =
      std::make_shared<Pooling<T>>(Pooling<T>{split_bags<T>(shards.table(), bags, false),
                                              bags.pooling,
                                              {bags.offsets.begin(), bags.offsets.end()},
                                              shards.table().spec().cols,
                                              bags.stride_for(shards.table().spec().cols),
                                              out,
                                              bags.winners});
  for (ShardBags<T>& own : pooling->shards) own.winners.resize(is_max ? own.rows.size() : 0);
  shards.then([pooling] { pooling->merge(); });
  post_bags(shards, pooling->shards, [&](const ShardBags<T>& own) {
    return op::Pool{own.bags(shards.table().spec(), is_max ? MVD_POOL_MAX : MVD_POOL_SUM),
                    own.row_bytes()};
  });
}

// A column's winner may be on another shard, so each id gets a gradient of its own.
template <class T>
void step_winners(FanOut& shards, const Bags& bags, const T* gradients, const Method& method) {
  const Spec& spec = shards.table().spec();
  const std::size_t cols = spec.cols;
  const auto ids = std::make_shared<std::vector<std::uint64_t>>(bags.ids.count);
  const auto each = std::make_shared<Buffer<T>>(ids->size() * cols);
  for (std::size_t bag = 0; bag < bags.count(); ++bag) {
    for (std::size_t entry = bags.offsets[bag]; entry < bags.offsets[bag + 1]; ++entry) {
      (*ids)[entry] = bags.ids[entry];
      const auto position = static_cast<std::int64_t>(bags.position(entry));
      for (std::size_t c = 0; c < cols; ++c)
        (*each)[entry * cols + c] = bags.winners[bag * cols + c] == position
                                        ? gradients[bag * bags.stride_for(cols) + c]
                                        : 0;
    }
  }
  shards.then([ids, each] {});
  split(shards, op::Step{{Verb::kAdd, listed(spec, *ids), spec.type,
                          reinterpret_cast<std::byte*>(each->data()), each->size()},
                         method});
}

template <class T>
void step_sharded(FanOut& shards, const Bags& bags, const T* gradients, const Method& method) {
  if (bags.pooling == MVD_POOL_MAX) return step_winners(shards, bags, gradients, method);
  const std::size_t cols = shards.table().spec().cols;
  const auto all = std::make_shared<std::vector<ShardBags<T>>>(
      split_bags<T>(shards.table(), bags, bags.pooling == MVD_POOL_MEAN));
  for (const ShardBags<T>& own : *all) {
    for (std::size_t i = 0; i < own.numbers.size(); ++i)
      std::copy_n(gradients + own.numbers[i] * bags.stride_for(cols), cols, &own.rows[i * cols]);
  }
  shards.then([all] {});
  post_bags(shards, *all, [&](const ShardBags<T>& own) {
    return op::PoolStep{own.bags(shards.table().spec(), MVD_POOL_SUM), own.row_bytes(), method};
  });
}

}  // namespace

void split(FanOut& shards, const op::Pool& pool) {
  visit_floating(shards.table().spec().type, [&]<class T>(T) {
    pool_sharded(shards, pool.bags, reinterpret_cast<T*>(pool.out));
  });
}

void split(FanOut& shards, const op::PoolStep& step) {
  visit_floating(shards.table().spec().type, [&]<class T>(T) {
    step_sharded(shards, step.bags, reinterpret_cast<const T*>(step.gradients), step.method);
  });
}

}  // namespace mvd::core
