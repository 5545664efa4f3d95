#include "cluster/sharded_bags.h"

#include <cmath>

#include "base/buffer.h"
#include "store/sharding.h"

namespace mvd::core {
namespace {

// The bags that have ids on one shard, with those ids alone.
template <class T>
struct ShardBags {
  [[nodiscard]] Request request(Op op, mvd_pooling pooling) const {
    Request made{
        op,
        {0, 0, static_cast<std::uint64_t>(pooling)},
        {Part::rows(mvd_unsigned_ids64(ids.data(), ids.size())),
         {op == Op::kPool ? Part::kOutput : Part::kInput, 0, rows.size() * sizeof(T), rows.data()},
         Part{},
         Part::rows(mvd_unsigned_ids32(offsets.data(), offsets.size()))}};
    if (!winners.empty())
      made.parts[2] = Part::output(winners.data(), winners.size() * sizeof winners[0]);
    if (!weights.empty())
      made.parts.push_back(Part::input(weights.data(), weights.size() * sizeof(T)));
    made.check_size();
    return made;
  }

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
  const Sharding sharding(table.spec(), table.shards());
  std::vector<ShardBags<T>> all(table.shards());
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

// `adapt` may add to each request.
template <class T, class Adapt>
void run_bags(const ShardedTable& table, const std::vector<ShardBags<T>>& all, Op op,
              mvd_pooling pooling, const Adapt& adapt) {
  std::vector<Request> requests;
  requests.reserve(all.size());
  for (const ShardBags<T>& own : all) adapt(requests.emplace_back(own.request(op, pooling)));
  Exchange exchange(table.cluster().limit());
  for (const std::size_t shard : table.order()) {
    if (!all[shard].ids.empty()) table.post(exchange, shard, requests[shard], nullptr);
  }
  exchange.finish();
}

// As on one shard, the first of equals wins, and so does the first NaN.
template <class T>
void merge_maxima(const ShardBags<T>& own, std::size_t cols, T* out, std::int64_t* winners) {
  for (std::size_t i = 0; i < own.rows.size(); ++i) {
    const std::size_t at = own.numbers[i / cols] * cols + i % cols;
    const T value = own.rows[i];
    const std::int64_t position = own.positions.at(own.winners[i]);
    const bool is_tie = value == out[at] || (std::isnan(value) && std::isnan(out[at]));
    if (winners[at] < 0 ||
        (is_tie ? position < winners[at] : value > out[at] || std::isnan(value))) {
      out[at] = value;
      winners[at] = position;
    }
  }
}

template <class T>
void pool_sharded(const ShardedTable& table, const Bags& bags, T* out) {
  const std::size_t cols = table.spec().cols;
  const bool is_max = bags.pooling == MVD_POOL_MAX;
  std::vector all = split_bags<T>(table, bags, false);
  // A mapped shard checks bags of its own, after which ours are gone.
  const std::vector<std::uint32_t> offsets(bags.offsets.begin(), bags.offsets.end());
  for (ShardBags<T>& own : all) own.winners.resize(is_max ? own.rows.size() : 0);
  run_bags(table, all, Op::kPool, is_max ? MVD_POOL_MAX : MVD_POOL_SUM, [](Request&) {});

  std::fill_n(out, bags.count() * cols, 0);
  if (is_max) {
    std::vector<std::int64_t> winners(bags.count() * cols, -1);
    for (const ShardBags<T>& own : all) merge_maxima(own, cols, out, winners.data());
    if (bags.winners != nullptr) std::ranges::copy(winners, bags.winners);
    return;
  }
  for (const ShardBags<T>& own : all) {
    for (std::size_t i = 0; i < own.numbers.size(); ++i) {
      T* const sum = out + own.numbers[i] * cols;
      std::transform(sum, sum + cols, &own.rows[i * cols], sum, std::plus());
    }
  }
  for (std::size_t bag = 0; bags.pooling == MVD_POOL_MEAN && bag < bags.count(); ++bag) {
    const auto size = static_cast<T>(std::max(offsets[bag + 1] - offsets[bag], 1U));
    for (T& value : std::span(out + bag * cols, cols)) value /= size;
  }
}

// A column's winner may be on another shard, so each id gets a gradient of its own.
template <class T>
void step_winners(const ShardedTable& table, const Bags& bags, const T* gradients,
                  const Method& method) {
  const std::size_t cols = table.spec().cols;
  std::vector<std::uint64_t> ids(bags.ids.count);
  const Buffer<T> each(ids.size() * cols);
  for (std::size_t bag = 0; bag < bags.count(); ++bag) {
    for (std::size_t entry = bags.offsets[bag]; entry < bags.offsets[bag + 1]; ++entry) {
      ids[entry] = bags.ids[entry];
      const auto position = static_cast<std::int64_t>(bags.position(entry));
      for (std::size_t c = 0; c < cols; ++c)
        each[entry * cols + c] =
            bags.winners[bag * cols + c] == position ? gradients[bag * cols + c] : 0;
    }
  }
  table.run(
      table.plan_step({Verb::kAdd, mvd_unsigned_ids64(ids.data(), ids.size()), table.spec().type,
                       reinterpret_cast<std::byte*>(each.data()), each.size()},
                      method));
}

template <class T>
void step_sharded(const ShardedTable& table, const Bags& bags, const T* gradients,
                  const Method& method) {
  if (bags.pooling == MVD_POOL_MAX) return step_winners(table, bags, gradients, method);
  const std::size_t cols = table.spec().cols;
  const std::vector all = split_bags<T>(table, bags, bags.pooling == MVD_POOL_MEAN);
  for (const ShardBags<T>& own : all) {
    for (std::size_t i = 0; i < own.numbers.size(); ++i)
      std::copy_n(gradients + own.numbers[i] * cols, cols, &own.rows[i * cols]);
  }
  std::vector<std::shared_ptr<const void>> memory;
  run_bags(table, all, Op::kPoolStep, MVD_POOL_SUM,
           [&](Request& request) { memory.push_back(describe_method(method, request)); });
}

}  // namespace

void pool(const ShardedTable& table, const Bags& bags, std::byte* out) {
  visit_floating(table.spec().type,
                 [&]<class T>(T) { pool_sharded(table, bags, reinterpret_cast<T*>(out)); });
}

void step(const ShardedTable& table, const Bags& bags, const std::byte* gradients,
          const Method& method) {
  visit_floating(table.spec().type, [&]<class T>(T) {
    step_sharded(table, bags, reinterpret_cast<const T*>(gradients), method);
  });
}

}  // namespace mvd::core
