#include "cluster/sharded_table.h"

#include <numeric>

#include "base/buffer.h"
#include "cluster/perform.h"
#include "cluster/publish.h"
#include "ops/keyed.h"
#include "store/sharding.h"

namespace mvd::core {
namespace {

using Flow = ShardedTable::Flow;

std::uint64_t row_bytes_in(const Flow& flow) {
  std::uint64_t bytes = 0;
  for (const RowArray& plane : flow.planes) bytes += plane.row_bytes;
  return bytes;
}

// A portion's request, with packed copies of the arrays that it cannot use in place.
class Parcel {
 public:
  Parcel(const ShardedTable::Dealing& dealing, Portion portion)
      : request(dealing.model),
        portion_(std::move(portion)),
        flows_(dealing.flows),
        memory_(dealing.memory) {
    request.parts[0] = Part::rows(portion_.rows);
    for (const Flow& flow : flows_)
      request.parts[flow.part] = {flow.form, 0, portion_.rows.count * row_bytes_in(flow)};
    request.check_size();
  }

  void pack() {
    for (const Flow& flow : flows_) {
      Part& part = request.parts[flow.part];
      if (is_in_place(flow)) {
        part.data = flow.planes[0].data + portion_.stretches[0].position * flow.planes[0].row_bytes;
        continue;
      }
      std::byte* next = copies_.emplace_back(part.count).data();
      part.data = next;
      for (const RowArray& plane : flow.planes) {
        if (flow.form == Part::kInput) next = portion_.gather(plane, next);
      }
    }
  }

  void unpack() const {
    for (const Flow& flow : flows_) {
      if (flow.form != Part::kOutput || is_in_place(flow)) continue;
      const std::byte* next = request.parts[flow.part].memory().data();
      for (const RowArray& plane : flow.planes) next = portion_.scatter(next, plane);
    }
  }

  Request request;

 private:
  [[nodiscard]] bool is_in_place(const Flow& flow) const {
    return flow.planes.size() == 1 && portion_.stretches.size() == 1;
  }

  const Portion portion_;
  const std::vector<Flow> flows_;
  const std::shared_ptr<const void> memory_;
  std::vector<Buffer<std::byte>> copies_;
};

std::uint64_t sum_of(const std::vector<std::uint64_t>& numbers) {
  return std::accumulate(numbers.begin(), numbers.end(), std::uint64_t{0});
}

}  // namespace

ShardedTable::ShardedTable(const Cluster& cluster, std::string name, const Spec& spec,
                           std::vector<Holding> holdings)
    : Schema(std::move(name), spec),
      cluster_(cluster),
      holdings_(std::move(holdings)),
      order_(holdings_.size()) {
  std::iota(order_.begin(), order_.end(), 0);
  std::stable_partition(order_.begin(), order_.end(),
                        [&](std::size_t shard) { return !holdings_[shard].mapped; });
}

void ShardedTable::post(Exchange& exchange, std::size_t shard, Request request,
                        Exchange::Done done) const {
  const Holding& holding = holdings_[shard];
  if (holding.remote) {
    request.handle = holding.remote->number();
    request.seconds = cluster_.limit().seconds;
    // These may go through the whole shard without a word.
    const double slack = request.op == Op::kGet || request.op == Op::kSet || request.op == Op::kAdd
                             ? 0
                             : stretched({0}, layout().body_bytes / shards()).seconds;
    return exchange.post(holding.remote->link(), request, std::move(done), slack);
  }
  try {
    LocalLink& link = *cluster_.peers()[shard].local;
    const Caller caller{writes_table(request.op) ? link.client() : link.client_if_enrolled(),
                        &link.control(), cluster_.limit()};
    Reply reply{.number = perform(*holding.mapped, request,
                                  holding.is_writable ? caller : caller.only_reading(),
                                  cluster_.threads())};
    if (done) done(reply);
  } catch (const Error&) {
    exchange.note_failure();
  }
}

void ShardedTable::post_window(Exchange& exchange, const Dealing& dealing, const mvd_rows& rows,
                               std::uint64_t position) const {
  std::vector<Portion> portions =
      split_rows(spec(), shards(), rows, position, !dealing.flows.empty());
  // All are checked before any is sent.
  std::vector<std::shared_ptr<Parcel>> parcels(shards());
  for (std::size_t shard = 0; shard < shards(); ++shard) {
    if (portions[shard].rows.count > 0)
      parcels[shard] = std::make_shared<Parcel>(dealing, std::move(portions[shard]));
  }
  for (const std::size_t shard : order_) {
    if (!parcels[shard]) continue;
    parcels[shard]->pack();
    post(exchange, shard, parcels[shard]->request,
         [parcel = parcels[shard], shard, take = dealing.take](const Reply& reply) {
           parcel->unpack();
           if (take) take(shard, reply.number);
         });
  }
}

void ShardedTable::post(Exchange& exchange, const Dealing& dealing) const {
  const mvd_rows rows =
      dealing.rows.form == MVD_ROWS_ALL ? mvd_range(0, spec().rows) : dealing.rows;
  const bool is_run = !has_ids(rows) && !is_keyed();
  std::uint64_t row_bytes = is_run ? 0 : sizeof(std::uint64_t);
  for (const Flow& flow : dealing.flows) row_bytes += row_bytes_in(flow);
  // Of equal size, so that the daemon works on one for as long as the next is on its way.
  const std::uint64_t windows =
      row_bytes == 0 ? 1 : rows.count / (dealing.piece_bytes * shards() / row_bytes + 1) + 1;
  const std::uint64_t most = (rows.count - 1) / windows + 1;
  // A run is cut between blocks, so that the chunks of an array stay whole.
  const std::uint64_t unit = is_run ? Sharding(spec(), shards()).block_rows() : 1;
  for (std::uint64_t at = 0, count = 0; at < rows.count && !exchange.has_failed(); at += count) {
    count = std::min(rows.count - at, most + (0 - (rows.first + at + most)) % unit);
    post_window(exchange, dealing, slice_of(rows, at, count), at);
  }
}

void ShardedTable::run(const Dealing& dealing) const {
  Exchange exchange(cluster_.limit());
  post(exchange, dealing);
  exchange.finish();
}

std::vector<std::uint64_t> ShardedTable::run_on_all(const Request& request) const {
  std::vector<std::uint64_t> numbers(shards());
  Exchange exchange(cluster_.limit());
  for (const std::size_t shard : order_)
    post(exchange, shard, request,
         [&, shard](const Reply& reply) { numbers[shard] = reply.number; });
  exchange.finish();
  return numbers;
}

std::uint64_t ShardedTable::run_on(std::size_t shard, const Request& request) const {
  std::uint64_t number = 0;
  Exchange exchange(cluster_.limit());
  post(exchange, shard, request, [&](const Reply& reply) { number = reply.number; });
  exchange.finish();
  return number;
}

ShardedTable::Dealing ShardedTable::plan(const Call& call) const {
  const bool gets = call.verb == Verb::kGet;
  Dealing dealing{
      {gets                      ? Op::kGet
       : call.verb == Verb::kSet ? Op::kSet
                                 : Op::kAdd,
       {},
       {Part{}, Part{}}},
      call.rows,
      {Flow{1, gets ? Part::kOutput : Part::kInput, {RowArray{call.values, layout().row_bytes}}}}};
  if (call.found != nullptr) {
    dealing.model.parts.emplace_back();
    dealing.flows.push_back(
        {2, Part::kOutput, {RowArray{reinterpret_cast<std::byte*>(call.found), 1}}});
  }
  // So that a shard with no room for all the new keys takes none.
  if (is_keyed() && !gets) dealing.piece_bytes = kMaxFrameBytes / 4;
  return dealing;
}

std::shared_ptr<const void> describe_method(const Method& method, Request& request) {
  const auto values = std::make_shared<std::vector<double>>();
  for (const mvd_parameter& parameter : method.parameters.list())
    values->push_back(parameter.value);
  request.words[0] = method.merge ? 0 : MVD_STEP_EACH_REPEAT;
  request.words[1] = method.worker;
  request.parts.resize(std::max<std::size_t>(request.parts.size(), 3));
  request.parts[2] = Part::input(values->data(), values->size() * sizeof(double));
  return values;
}

ShardedTable::Dealing ShardedTable::plan_step(const Call& call, const Method& method) const {
  Dealing dealing = plan(call);
  dealing.model.op = Op::kStep;
  dealing.memory = describe_method(method, dealing.model);
  if (has_ids(call.rows) && method.merge)
    dealing.piece_bytes = kUncut;  // or repeats would not meet
  return dealing;
}

void ShardedTable::move_state(std::string_view part, std::uint64_t worker, const Call& call) const {
  const Extent piece = checked_state(*this, part, worker, call).piece;
  Dealing dealing = plan(call);
  dealing.model = {call.verb == Verb::kGet ? Op::kGetState : Op::kSetState,
                   {static_cast<std::uint64_t>(call.type), worker},
                   {Part{}, Part{}, Part::text(part)}};
  dealing.flows[0].planes[0].row_bytes = piece.bytes;
  run(dealing);
}

void ShardedTable::reset_state(const mvd_rows& rows) const {
  check_reset(*this, rows);
  if (is_keyed() && !has_ids(rows)) {
    run_on_all({Op::kResetState, {}, {Part::rows(rows)}});
  } else {
    run({.model = {Op::kResetState, {}, {Part{}}}, .rows = rows});
  }
}

std::uint64_t ShardedTable::erase(const mvd_rows& keys) const {
  check_keyed("erase keys from");
  check_rows(keys);
  if (!has_ids(keys)) return sum_of(run_on_all({Op::kErase, {}, {Part::rows(keys)}}));
  std::uint64_t erased = 0;
  run({.model = {Op::kErase, {}, {Part{}}},
       .rows = keys,
       .take = [&](std::size_t /*shard*/, std::uint64_t count) { erased += count; }});
  return erased;
}

std::uint64_t ShardedTable::count_keys() const { return sum_of(run_on_all({Op::kCountKeys})); }

std::vector<std::uint64_t> ShardedTable::sorted_keys() const {
  const std::vector<std::uint64_t> counts = run_on_all({Op::kCountKeys});
  std::vector<std::uint64_t> keys;
  for (std::size_t shard = 0; shard < shards(); ++shard) {
    const std::size_t first = keys.size();
    std::uint64_t count = counts[shard];
    // Again if many were inserted meanwhile.
    for (std::uint64_t room = 0; room == 0 || count > room;) {
      room = count + count / 16 + 64;
      keys.resize(first + room);
      count =
          run_on(shard, {Op::kListKeys, {}, {Part::output(&keys[first], room * sizeof keys[0])}});
    }
    keys.resize(first + count);
  }
  std::ranges::sort(keys);
  return keys;
}

Scan ShardedTable::scan() const {
  return {*this, is_keyed() ? sorted_keys() : std::vector<std::uint64_t>(),
          [this](const Call& call) { run(plan(call)); }};
}

bool ShardedTable::is_removed() const {
  try {
    return sum_of(run_on_all({Op::kIsRemoved})) > 0;
  } catch (const Error&) {
    return true;
  }
}

std::uint64_t ShardedTable::repairs() const { return sum_of(run_on_all({Op::kCountRepairs})); }

}  // namespace mvd::core
