#include "cluster/lifecycle.h"

#include "base/text.h"
#include "cluster/followed_table.h"
#include "cluster/sharded_table.h"
#include "store/sharding.h"
#include "transport/attach.h"

namespace mvd::core {
namespace {

// Collects a table's shards, daemon by daemon.
class Assembly {
 public:
  Assembly(const Cluster& cluster, control::Open how) : cluster_(cluster), how_(std::move(how)) {
    how_.object = kTableObject;
  }

  [[nodiscard]] bool is_whole() const { return next() == count(); }
  [[nodiscard]] const Spec& first() const { return shards_.front()->spec(); }

  // Sends the next daemon the request, with its shard of `table`.
  Json create_next(auto request, const Spec& table, std::uint64_t table_id) {
    const Spec spec = shard_spec(table, next(), count(), table_id);
    request.spec = spec;
    return take(peer().ask(request, stretched(cluster_.limit(), Layout(spec).segment_bytes)));
  }

  Json open_next() { return take(cluster_.open_on(next(), how_, cluster_.limit())); }

  TablePtr finish() {
    TablePtr table = shards_.front();
    if (count() > 1 || peer(0).remote) {
      const Spec spec = table_spec(first());
      table = std::make_shared<ShardedTable>(how_.name, spec, cluster_.limit(), std::move(shards_));
    }
    return is_followed_ && !how_.pinned ? std::make_shared<FollowedTable>(cluster_, table) : table;
  }

 private:
  [[nodiscard]] std::uint32_t next() const { return static_cast<std::uint32_t>(shards_.size()); }
  [[nodiscard]] std::uint32_t count() const {
    return static_cast<std::uint32_t>(cluster_.peers().size());
  }
  [[nodiscard]] const Peer& peer(std::size_t shard) const { return cluster_.peers()[shard]; }
  [[nodiscard]] const Peer& peer() const { return peer(next()); }

  Json take(Message lent) {
    const std::string& name = how_.name;
    const Spec spec = spec_from_json(name, lent.body.at("spec"));
    const bool is_draft = lent.body.contains("draft");
    if (!is_draft && !cluster_.is_the_daemon()) check_share(name, spec, next(), count());
    if (next() > 0 && spec.share.table_id != first().share.table_id) {
      fail(MVD_STALE,
           "the shards of '{}' on {} and on {} are of different tables, as after a daemon "
           "has lost its own; restore the table, or remove it",
           name, cluster_.home().name, peer().name);
    }
    is_followed_ = is_followed_ || lent.body.contains("followed");
    if (lent.remote) {
      shards_.push_back(std::make_shared<RemoteTable>(name, spec, cluster_.limit(), lent.remote));
    } else if (lent.body.contains("followed")) {
      shards_.push_back(attach_followed(lent));
    } else {
      const Pinning pinning = how_.pinned ? Pinning::kPinned : Pinning::kNone;
      const auto grow = [daemon = peer()](const control::Grow& request, const WaitLimit& limit) {
        static_cast<void>(daemon.ask(request, limit));
      };
      shards_.push_back(std::make_shared<LocalTable>(
          attach_table(name, lent, how_.writable, pinning, !is_draft, grow), how_.writable,
          cluster_.host_for(peer())));
    }
    return std::move(lent.body);
  }

  [[nodiscard]] TablePtr attach_followed(const Message& lent) const {
    const Host host = cluster_.host_for(peer());
    if (!how_.pinned)
      return std::make_shared<ReplicatedTable>(cluster_.replicas_of(peer(), lent), host);
    return std::make_shared<LocalTable>(pin_lent(cluster_, peer(), how_, lent), false, host);
  }

  const Cluster& cluster_;
  control::Open how_;
  bool is_followed_ = false;
  std::vector<TablePtr> shards_;
};

// Removes what there is of a table that will never be whole, unless someone has finished it after
// all. The fault that led here is the one to report.
void withdraw(const Cluster& cluster, const std::string& name, std::uint64_t table_id) noexcept {
  for (const Peer& peer : cluster.peers()) {
    try {
      static_cast<void>(peer.ask(control::WithdrawTable{name, table_id},
                                 {std::min(cluster.limit().seconds, kGraceSeconds)}));
    } catch (const std::exception& error) {
      if (&peer == &cluster.home() && status_of(error) != MVD_NOT_FOUND) return;
    }
  }
}

// With no word to the daemon. Null unless it is a follower's table of which there is a handle.
TablePtr pin_known(const Cluster& cluster, const control::Open& request) {
  if (!request.pinned || !request.hold.empty() || !request.owner.value_or("").empty())
    return nullptr;
  const std::shared_ptr<const Replicas> known = cluster.known_replicas(request.name);
  try {
    if (known)
      return std::make_shared<LocalTable>(known->pin(), false, cluster.host_for(cluster.home()));
  } catch (const Error& error) {
    if (error.status() != MVD_STALE) throw;
  }
  return nullptr;
}

}  // namespace

ShardPtr pin_lent(const Cluster& cluster, const Peer& peer, const control::Open& request,
                  const Message& lent) {
  if (request.hold.empty()) return cluster.replicas_of(peer, lent)->pin();
  return pin_copy(attach_table(request.name, lent, false, Pinning::kPinned),
                  *cluster.host_for(peer).control, cluster.replicas_of(peer, lent));
}

// The first shard stays unfinished until all exist. Only until then is a missing one created.
TablePtr ensure_table(const Cluster& cluster, const std::string& name, const Spec& spec) {
  const control::Ensure request{name, spec};
  const std::uint64_t own_id = random_number();
  Assembly assembly(cluster, {.name = name, .writable = true});
  const bool is_unfinished = assembly.create_next(request, spec, own_id).contains("unfinished");
  const std::uint64_t table_id = assembly.first().share.table_id;
  try {
    while (!assembly.is_whole()) {
      is_unfinished ? assembly.create_next(request, table_spec(assembly.first()), table_id)
                    : assembly.open_next();
    }
    if (is_unfinished) cluster.ask(control::FinishTable{name, table_id}, cluster.limit());
  } catch (const Error& error) {
    // Not found: its creator has withdrawn it, and we may have added shards since.
    if (is_unfinished && (table_id == own_id || error.status() == MVD_NOT_FOUND))
      withdraw(cluster, name, table_id);
    throw;
  }
  return assembly.finish();
}

TablePtr open_table(const Cluster& cluster, const control::Open& request) {
  if (TablePtr pinned = pin_known(cluster, request)) return pinned;
  for (Wait wait({kSecondsForShardsToAgree, cluster.limit().cancelled});; wait.back_off()) {
    Assembly assembly(cluster, request);
    try {
      if (assembly.open_next().contains("unfinished") && !cluster.is_the_daemon())
        fail(MVD_NOT_FOUND, "there is no table '{}' yet: not all of its shards have been created",
             request.name);
      while (!assembly.is_whole()) assembly.open_next();
      return assembly.finish();
    } catch (const Error& error) {
      if (error.status() != MVD_STALE || wait.expired()) throw;
    }
  }
}

// The first shard says how many rows the table has, and others may have more. So it comes last, and
// a resize that is cut short leaves a whole table of the old size.
void resize_table(const Cluster& cluster, control::Resize request) {
  const Spec spec =
      open_table(cluster, {.name = request.name, .owner = request.owner, .pinned = true})->spec();
  const Layout layout(resized(request.name, spec, request.rows));
  const WaitLimit limit = stretched(
      cluster.limit(), std::max(layout.bytes_for({}), Layout(spec).bytes_for({spec.rows})));
  request.shards = static_cast<std::uint32_t>(cluster.peers().size());
  for (const bool is_trial : {true, false}) {
    request.trial = is_trial;
    for (request.shard = request.shards; request.shard-- > 0;)
      static_cast<void>(cluster.peers()[request.shard].ask(request, limit));
  }
}

TableDraft draft_table(const Cluster& cluster, const Spec& spec, control::Draft request) {
  if (spec.share.shards > 1 && (cluster.peers().size() > 1 || cluster.home().remote)) {
    fail(MVD_MISMATCH,
         "the checkpoint has only one shard of '{}'; restore it through the socket of that "
         "shard's daemon",
         request.to.name);
  }
  request.object = kTableObject;
  Assembly assembly(cluster, {.name = request.to.name, .writable = true});
  TableDraft draft;
  for (const std::uint64_t table_id = random_number(); !assembly.is_whole();)
    draft.numbers.push_back(assembly.create_next(request, spec, table_id).at("draft"));
  draft.table = assembly.finish();
  return draft;
}

}  // namespace mvd::core
