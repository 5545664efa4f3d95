// How each operation is split among a table's shards.
#include "cluster/sharded_table.h"

#include <algorithm>
#include <numeric>

#include "cluster/fan_out.h"
#include "cluster/seats.h"
#include "store/sharding.h"

namespace mvd::core {
namespace {

using ArrayPlaces = std::span<std::byte* const>;

ByRows::Array array_of(const Call& call, std::uint64_t row_bytes) {
  return {call.verb == Verb::kGet, {RowArray{call.values, row_bytes}}};
}

ByRows::Array array_of(std::uint8_t* found) {
  return {true, {RowArray{reinterpret_cast<std::byte*>(found), 1}}};
}

// The same call, for a shard's rows of so many elements each.
Call share_of(Call call, const mvd_rows& rows, std::uint64_t width, ArrayPlaces places) {
  call.rows = rows;
  call.values = places[0];
  call.count = rows.count * width;
  if (call.found != nullptr) call.found = reinterpret_cast<std::uint8_t*>(places[1]);
  return call;
}

// A write of keys goes whole, so that a shard with no room for all the new ones takes none.
std::uint64_t piece_bytes_for(const Table& table, const Call& call) {
  return table.is_keyed() && call.verb != Verb::kGet ? kMaxFrameBytes / 4 : ByRows::kPieceBytes;
}

// A range of keys may be far longer than the table is large, so each shard looks through its own.
template <class Asked>
void post_for_keys_or_rows(FanOut& shards, const mvd_rows& rows) {
  if (shards.table().is_keyed() && !has_ids(rows)) return shards.post_to_all(Asked{rows});
  shards.post({rows, {}, [](const mvd_rows& own, ArrayPlaces /*none*/) { return Asked{own}; }});
}

void split(FanOut& shards, const op::Move& move) {
  const Table& table = shards.table();
  ByRows by_rows{move.call.rows,
                 {array_of(move.call, table.layout().row_bytes)},
                 [&](const mvd_rows& own, ArrayPlaces places) {
                   return op::Move{share_of(move.call, own, table.spec().cols, places)};
                 },
                 piece_bytes_for(table, move.call)};
  if (move.call.found != nullptr) by_rows.arrays.push_back(array_of(move.call.found));
  shards.post(by_rows);
}

void split(FanOut& shards, const op::MoveState& move) {
  if (move.call.count == 0) return;
  const std::uint64_t width = move.call.count / shards.table().check_rows(move.call.rows);
  shards.post(
      {move.call.rows,
       {array_of(move.call, width * element_bytes(move.call.type))},
       [&](const mvd_rows& own, ArrayPlaces places) {
         return op::MoveState{share_of(move.call, own, width, places), move.part, move.worker};
       },
       piece_bytes_for(shards.table(), move.call)});
}

void split(FanOut& shards, const op::ResetState& reset) {
  post_for_keys_or_rows<op::ResetState>(shards, reset.rows);
}

void split(FanOut& shards, const op::Erase& erase) {
  post_for_keys_or_rows<op::Erase>(shards, erase.keys);
}

void split(FanOut& shards, const op::CheckRoom& room) {
  shards.post({room.keys,
               {},
               [](const mvd_rows& own, ArrayPlaces /*none*/) { return op::CheckRoom{own}; },
               ByRows::kUncut});
}

void split(FanOut& shards, const op::Admit& admit) {
  shards.post({admit.keys,
               {},
               [](const mvd_rows& own, ArrayPlaces /*none*/) { return op::Admit{own}; },
               kMaxFrameBytes / 4});
}

void split(FanOut& shards, const op::Swap& swap) {
  shards.post({swap.row, {}, [&](const mvd_rows& own, ArrayPlaces /*none*/) {
                 return op::Swap{own, swap.first_column, swap.seen, swap.wanted};
               }});
}

void split(FanOut& shards, const op::MoveRecords& move) {
  const Records& records = move.records;
  const RecordFormat format(shards.table().layout());
  ByRows::Array planes{!move.writes(), {}};
  std::byte* next = records.bytes.data();
  for (std::size_t plane = 0; plane < format.count(); ++plane) {
    planes.planes.push_back({next, format.bytes_of(plane, records.within)});
    next += records.rows.count * planes.planes.back().row_bytes;
  }
  ByRows by_rows{records.rows, {std::move(planes)}, [&](const mvd_rows& own, ArrayPlaces places) {
                   return op::MoveRecords{
                       move.verb,
                       {own,
                        records.within,
                        {places[0], own.count * format.bytes_of(records.within)},
                        places.size() > 1 ? reinterpret_cast<std::uint8_t*>(places[1]) : nullptr}};
                 }};
  if (records.found != nullptr) by_rows.arrays.push_back(array_of(records.found));
  shards.post(by_rows);
}

// Stores as much as fits of each shard's list, and comes to the size of all.
template <class T>
void join_lists(FanOut& shards, std::span<T> out, const auto& list_of) {
  shards.run_alone([&] {
    std::uint64_t count = 0;
    for (const TablePtr& shard : shards.table().shards()) {
      const auto own = list_of(*shard);
      const std::span room = out.subspan(std::min(count, out.size()));
      std::copy_n(own.begin(), std::min(own.size(), room.size()), room.begin());
      count += own.size();
    }
    return count;
  });
}

void split(FanOut& shards, const op::ListKeys& list) {
  join_lists(shards, list.packed, [](const Table& shard) { return shard.packed_keys(); });
}

void split(FanOut& shards, const op::MoveWaiting& move) {
  if (!move.writes())
    return join_lists(shards, move.counts,
                      [&](const Table& shard) { return shard.waiting(move.group); });
  const Sharding sharding(shards.table().spec(), shards.table().shards().size());
  const auto all =
      std::make_shared<std::vector<std::vector<std::uint64_t>>>(shards.table().shards().size());
  for (const std::uint64_t count : move.counts)
    (*all)[sharding.shard_of_hash(count)].push_back(count);
  shards.then([all] {});
  for (const std::size_t shard : shards.table().order())
    shards.post(shard, op::MoveWaiting{move.verb, (*all)[shard]});
}

void split(FanOut& shards, const op::Search& search) {
  const ShardedTable& table = shards.table();
  shards.run_alone([&] {
    std::vector<Buffer<std::byte>> packed(table.shards().size());
    std::vector<std::uint64_t> sizes(packed.size());
    FanOut::run(table, [&](FanOut& each) {
      for (const std::size_t shard : table.order()) {
        op::Search own = search;
        packed[shard].resize(search.packed.size());
        own.packed = packed[shard];
        each.post(shard, own, [&](std::size_t from, std::uint64_t bytes) { sizes[from] = bytes; });
      }
    });
    Matches matches(search.wanted.size());
    for (std::size_t shard = 0; shard < packed.size(); ++shard) {
      if (sizes[shard] > packed[shard].size()) return sizes[shard];
      unpack_matches(table.spec(), {packed[shard].data(), sizes[shard]}, matches);
    }
    for (std::size_t query = 0; query < matches.size(); ++query)
      keep_best(matches[query], search.wanted[query]);
    return pack_matches(table.spec(), matches, search.packed);
  });
}

// The first shard keeps what is added.
void split(FanOut& shards, const op::MoveHistory& move) {
  if (move.writes()) return shards.post(0, move);
  const auto all = std::make_shared<std::vector<KeyHistory>>(shards.table().shards().size());
  shards.then([all, sum = move.history.data()] {
    *sum = {};
    for (const KeyHistory& own : *all) sum->add(own);
  });
  for (const std::size_t shard : shards.table().order())
    shards.post(shard, op::MoveHistory{move.verb, {&(*all)[shard], 1}});
}

void split(FanOut& shards, const op::CountKeys& count) { shards.post_to_all(count); }
void split(FanOut& shards, const op::IsOutdated& ask) { shards.post_to_all(ask); }
void split(FanOut& shards, const op::CountRepairs& count) { shards.post_to_all(count); }

}  // namespace

void split(FanOut& shards, const op::Step& step) {
  const Table& table = shards.table();
  const bool must_repeats_meet = has_ids(step.call.rows) && step.method.merge;
  shards.post({step.call.rows,
               {array_of(step.call, table.layout().row_bytes)},
               [&](const mvd_rows& own, ArrayPlaces places) {
                 return op::Step{share_of(step.call, own, table.spec().cols, places), step.method};
               },
               must_repeats_meet ? ByRows::kUncut : piece_bytes_for(table, step.call)});
}

ShardedTable::ShardedTable(std::string name, const Spec& spec, const WaitLimit& limit,
                           std::vector<TablePtr> shards)
    : NetworkTable(std::move(name), spec, limit),
      shards_(std::move(shards)),
      order_(shards_.size()) {
  std::iota(order_.begin(), order_.end(), 0);
  std::stable_partition(order_.begin(), order_.end(),
                        [&](std::size_t shard) { return !shards_[shard]->mapped(); });
  for (const TablePtr& shard : shards_)
    std::ranges::copy(shard->gated(), std::back_inserter(gated_));
}

// `done` keeps the seats until the last reply.
void ShardedTable::post(Exchange& exchange, const Operation& operation, Done done) const {
  if (!gated_.empty() && writes(operation)) {
    done = [seats = std::shared_ptr<WholeCall>(take_seats(gated_, exchange)),
            then = std::move(done)](std::uint64_t number) {
      if (then) then(number);
    };
  }
  post_admitted(exchange, operation, std::move(done));
}

void ShardedTable::post_admitted(Exchange& exchange, const Operation& operation, Done done) const {
  FanOut shards(*this, exchange, std::move(done));
  std::visit([&](const auto& asked) { split(shards, asked); }, operation);
  shards.close();
}

}  // namespace mvd::core
