#include "cluster/lifecycle.h"

#include "base/text.h"
#include "cluster/commit.h"
#include "cluster/followed_table.h"
#include "cluster/publish.h"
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

  void open_the_rest() {
    while (!is_whole()) take(cluster_.open_on(next(), how_, cluster_.limit()));
  }

  [[nodiscard]] bool must_be_unsealed() const {
    return is_sealed_ && how_.writable && !how_.pinned && !is_followed_;
  }
  void unseal() const {
    const control::Unseal request{how_.name, how_.owner, first().share.table_id, random_number()};
    commit(cluster_, std::vector<control::Request>(count(), request), cluster_.limit());
  }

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
           "the shards of '{}' on {} and on {} are of different tables or ages, as after a "
           "daemon has lost its memory; restore the table, or remove it",
           name, cluster_.home().name, peer().name);
    }
    is_followed_ = is_followed_ || lent.body.contains("followed");
    is_sealed_ = is_sealed_ || lent.body.contains("sealed");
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

  [[nodiscard]] TablePtr attach_followed(Message& lent) const {
    const Host host = cluster_.host_for(peer());
    if (!how_.pinned)
      return std::make_shared<ReplicatedTable>(cluster_.replicas_of(peer(), lent), host);
    return std::make_shared<LocalTable>(pin_lent(cluster_, peer(), how_, lent), false, host);
  }

  const Cluster& cluster_;
  control::Open how_;
  bool is_followed_ = false;
  bool is_sealed_ = false;
  std::vector<TablePtr> shards_;
};

// `begin` may take the first shard in a way of its own.
Assembly assemble(const Cluster& cluster, const control::Open& how,
                  const std::function<void(Assembly&)>& begin = nullptr) {
  return between_commits(cluster, [&] {
    // No daemon seals a shard again while it is held.
    for (std::optional<Assembly> held;;) {
      Assembly assembly(cluster, how);
      if (begin) begin(assembly);
      assembly.open_the_rest();
      if (!assembly.must_be_unsealed()) return assembly;
      held.emplace(std::move(assembly)).unseal();
    }
  });
}

// So that the ranks of a job do not each take the table's memory, one makes it while the others
// wait. They go on by themselves if it takes too long, as when that one is stopped.
void create_shards(const Cluster& cluster, const std::string& name, const Spec& spec,
                   bool is_alone) {
  Drafted table{{name, spec.lifetime == MVD_LIFETIME_JOB}, true};  // it can be made again
  table.table =
      draft_table(cluster, spec,
                  {.to = table.to, .object = kTableObject, .is_new = true, .is_alone = is_alone});
  Transaction alone;
  alone.add(std::move(table));
  alone.commit({cluster}, Layout(spec).bytes_for({}));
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
                  Message& lent) {
  if (!request.hold.empty()) {
    return pin_copy(attach_table(request.name, lent, false, Pinning::kPinned),
                    *cluster.host_for(peer).control, cluster.replicas_of(peer, lent));
  }
  for (const Wait wait(cluster.limit());;) {
    try {
      return cluster.replicas_of(peer, lent)->pin();
    } catch (const Replicas::Replaced&) {
      if (wait.expired()) throw;
    }
    lent = peer.ask(control::Open{request.name, "", kTableObject, false, true}, cluster.limit());
  }
}

TablePtr ensure_table(const Cluster& cluster, const std::string& name, const Spec& spec) {
  constexpr int kMostLostRaces = 32;
  const control::Open how{.name = name, .object = kTableObject, .writable = true};
  const auto ensure_first = [&](Assembly& assembly) {
    try {
      assembly.create_next(control::Ensure{name, spec}, spec, 0);
    } catch (const Error& error) {
      if (error.status() == MVD_NOT_FOUND) cluster.check_absent(how, cluster.limit());
      throw;
    }
  };
  Wait for_another(
      stretched({std::min(cluster.limit().seconds, 2 * kGraceSeconds), cluster.limit().cancelled},
                Layout(spec).bytes_for({})));
  for (int lost_races = 0;; for_another.back_off()) {
    try {
      return assemble(cluster, how, ensure_first).finish();
    } catch (const Error& error) {
      if (error.status() != MVD_NOT_FOUND || cluster.peers().size() == 1) throw;
    }
    try {
      create_shards(cluster, name, spec, !for_another.expired());
    } catch (const Error& error) {
      // Stale: a daemon has died, and its successor has not kept the draft.
      const bool has_lost = error.status() == MVD_EXISTS || error.status() == MVD_STALE;
      if (has_lost ? ++lost_races > kMostLostRaces : error.status() != MVD_CONFLICT) throw;
    }
  }
}

TablePtr open_table(const Cluster& cluster, const control::Open& request) {
  if (TablePtr pinned = pin_known(cluster, request)) return pinned;
  return assemble(cluster, request).finish();
}

// The first shard says how many rows the table has, and others may have more. So it comes last, and
// is the commit: a resize that is cut short leaves a whole table of the old size.
void resize_table(const Cluster& cluster, control::Resize request) {
  request.shards = static_cast<std::uint32_t>(cluster.peers().size());
  between_commits(cluster, [&] {
    const Spec first = assemble(cluster, {.name = request.name,
                                          .owner = request.owner,
                                          .writable = request.shards > 1,
                                          .pinned = request.shards == 1})
                           .first();
    const Spec spec = table_spec(first);
    const Layout layout(resized(request.name, spec, request.rows));
    const WaitLimit limit = stretched(
        cluster.limit(), std::max(layout.bytes_for({}), Layout(spec).bytes_for({spec.rows})));
    request.table = first.share.table_id;
    for (const bool is_trial : {true, false}) {
      request.trial = is_trial;
      for (request.shard = request.shards; request.shard-- > 0;)
        static_cast<void>(cluster.peers()[request.shard].ask(request, limit));
    }
  });
}

TableDraft draft_table(const Cluster& cluster, const Spec& spec, control::Draft request) {
  if (spec.share.shards > 1 && (cluster.peers().size() > 1 || cluster.home().remote)) {
    fail(MVD_MISMATCH,
         "the checkpoint has only one shard of '{}'; restore it through the socket of that "
         "shard's daemon",
         request.to.name);
  }
  request.object = kTableObject;
  const auto make = [&] {
    Assembly assembly(cluster, {.name = request.to.name, .writable = true});
    TableDraft draft;
    for (const std::uint64_t table_id = random_number(); !assembly.is_whole();)
      draft.numbers.push_back(assembly.create_next(request, spec, table_id).at("draft"));
    draft.table = assembly.finish();
    return draft;
  };
  try {
    return make();
  } catch (const Error& error) {
    // A draft that a dead client has staged may hold the memory that this one needs.
    if (error.status() != MVD_NO_MEMORY || !settle(cluster)) throw;
  }
  return make();
}

}  // namespace mvd::core
