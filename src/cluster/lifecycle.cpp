#include "cluster/lifecycle.h"

#include <random>

#include "cluster/publish.h"
#include "store/sharding.h"
#include "transport/attach.h"

namespace mvd::core {
namespace {

using Holding = ShardedTable::Holding;

// A table that is being replaced or removed has shards that differ, for a moment.
constexpr double kSwitchSeconds = 1;

std::uint64_t new_table_id() {
  std::random_device random;
  return std::uint64_t{random()} << 32 | random();
}

// Collects a table's shards, daemon by daemon.
class Assembly {
 public:
  Assembly(const Cluster& cluster, std::string name, mvd_access access)
      : cluster_(cluster), name_(std::move(name)), access_(access) {}

  [[nodiscard]] bool is_whole() const { return next() == shards(); }
  [[nodiscard]] std::uint32_t next() const { return static_cast<std::uint32_t>(holdings_.size()); }
  [[nodiscard]] const Spec& first() const { return first_; }

  // Sends the next daemon the request, with its shard of `table`.
  Json create_next(Json request, const Spec& table, std::uint64_t table_id) {
    const Spec spec = shard_spec(table, next(), shards(), table_id);
    request["spec"] = spec_to_json(spec);
    return take(
        peer().ask(std::move(request), stretched(cluster_.limit(), Layout(spec).segment_bytes)));
  }

  Json open_next(Json request) {
    request.update({{"op", "open"},
                    {"name", name_},
                    {"object", kTableObject},
                    {"writable", access_ == MVD_ACCESS_WRITE},
                    {"pinned", access_ == MVD_ACCESS_PINNED}});
    return take(cluster_.open_on(next(), request, cluster_.limit()));
  }

  ShardedTablePtr finish() {
    return std::make_shared<ShardedTable>(cluster_, name_, table_spec(first_),
                                          std::move(holdings_));
  }

 private:
  [[nodiscard]] std::uint32_t shards() const {
    return static_cast<std::uint32_t>(cluster_.peers().size());
  }
  [[nodiscard]] const Peer& peer() const { return cluster_.peers()[next()]; }

  Json take(Message lent) {
    const Spec spec = spec_from_json(name_, lent.body.at("spec"));
    check_share(name_, spec, next(), shards());
    if (next() == 0) first_ = spec;
    if (spec.share.table_id != first_.share.table_id) {
      fail(MVD_STALE,
           "the shards of '{}' on {} and on {} are of different tables, as after a daemon "
           "has lost its own; restore the table, or remove it",
           name_, cluster_.home().name, peer().name);
    }
    const bool writes = access_ == MVD_ACCESS_WRITE;
    const Pinning pinning = access_ == MVD_ACCESS_PINNED ? Pinning::kPinned : Pinning::kNone;
    holdings_.push_back({lent.remote ? nullptr : attach_table(name_, lent, writes, pinning),
                         lent.remote, writes, lent.body.value("draft", std::uint64_t{0})});
    return std::move(lent.body);
  }

  const Cluster& cluster_;
  const std::string name_;
  const mvd_access access_;
  Spec first_{};
  std::vector<Holding> holdings_;
};

// Removes what there is of a table that will never be whole, unless someone has finished it after
// all. The fault that led here is the one to report.
void withdraw(const Cluster& cluster, const std::string& name, std::uint64_t table_id) noexcept {
  for (const Peer& peer : cluster.peers()) {
    try {
      static_cast<void>(peer.ask({{"op", "withdraw_table"}, {"name", name}, {"table", table_id}},
                                 {std::min(cluster.limit().seconds, kGraceSeconds)}));
    } catch (const std::exception& error) {
      if (&peer == &cluster.home() && status_of(error) != MVD_NOT_FOUND) return;
    }
  }
}

}  // namespace

// The first shard stays unfinished until all exist. Only until then is a missing one created.
ShardedTablePtr ensure_sharded(const Cluster& cluster, const std::string& name, const Spec& spec) {
  const Json request = {{"op", "ensure"}, {"name", name}};
  const std::uint64_t own_id = new_table_id();
  Assembly assembly(cluster, name, MVD_ACCESS_WRITE);
  const bool is_unfinished = assembly.create_next(request, spec, own_id).contains("unfinished");
  const std::uint64_t table_id = assembly.first().share.table_id;
  try {
    while (!assembly.is_whole()) {
      is_unfinished ? assembly.create_next(request, table_spec(assembly.first()), table_id)
                    : assembly.open_next(Json::object());
    }
    if (is_unfinished)
      cluster.ask({{"op", "finish_table"}, {"name", name}, {"table", table_id}}, cluster.limit());
  } catch (const Error& error) {
    // Not found: its creator has withdrawn it, and we may have added shards since.
    if (is_unfinished && (table_id == own_id || error.status() == MVD_NOT_FOUND))
      withdraw(cluster, name, table_id);
    throw;
  }
  return assembly.finish();
}

ShardedTablePtr open_sharded(const Cluster& cluster, const std::string& name, mvd_access access,
                             const Json& more) {
  for (Wait wait({kSwitchSeconds, cluster.limit().cancelled});; wait.back_off()) {
    Assembly assembly(cluster, name, access);
    try {
      if (assembly.open_next(more).contains("unfinished"))
        fail(MVD_NOT_FOUND, "there is no table '{}' yet: not all of its shards have been created",
             name);
      while (!assembly.is_whole()) assembly.open_next(more);
      return assembly.finish();
    } catch (const Error& error) {
      if (error.status() != MVD_STALE || wait.expired()) throw;
    }
  }
}

ShardedTablePtr draft_sharded(const Cluster& cluster, const Spec& spec, Json request) {
  request.update({{"op", "draft"}, {"object", kTableObject}});
  Assembly assembly(cluster, request.at("name"), MVD_ACCESS_WRITE);
  for (const std::uint64_t table_id = new_table_id(); !assembly.is_whole();)
    assembly.create_next(request, spec, table_id);
  return assembly.finish();
}

// The first daemon last, since a table is looked for there.
void publish_sharded(const ShardedTable& draft, Json request) {
  const Cluster& cluster = draft.cluster();
  for (std::size_t shard = draft.shards(); shard-- > 0;) {
    request["draft"] = draft.holdings()[shard].draft;
    static_cast<void>(cluster.peers()[shard].ask(request, cluster.limit()));
  }
}

}  // namespace mvd::core
