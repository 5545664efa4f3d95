#include "cluster/commit.h"

#include "base/error.h"
#include "base/text.h"

namespace mvd::core {
namespace {

struct Settled {
  std::vector<std::string> daemons;
  bool has_resolved = false;
  bool is_busy = false;  // with a commit that may yet be made
};

// A commit of our `own` is given up at once.
void settle_on(const Peer& first, const Peer& later, const std::string& own, const WaitLimit& limit,
               Settled& found) {
  const Json state = later.ask(control::Staged(), limit).body;
  const std::string& daemon = found.daemons.emplace_back(state.at("memory"));
  const std::string commit = state.at("staged").value(found.daemons.front(), "");
  if (commit.empty()) return;
  const Json verdict = first.ask(control::Decide{commit, daemon, commit == own}, limit).body;
  if (verdict.contains("committed")) {
    static_cast<void>(later.ask(control::Resolve{commit, verdict.at("committed")}, limit));
    found.has_resolved = true;
  } else {
    found.is_busy = true;
  }
}

Settled settle_all(const Cluster& cluster, const WaitLimit& limit) {
  Settled found;
  found.daemons.push_back(cluster.home().ask(control::Staged(), limit).body.at("memory"));
  for (const Peer& later : cluster.later_peers())
    settle_on(cluster.home(), later, "", limit, found);
  return found;
}

// What a daemon misses here, it learns from the next client that needs it to.
void tell_each(const Cluster& cluster, const auto& tell) {
  const WaitLimit briefly{std::min(cluster.limit().seconds, kGraceSeconds)};
  for (const Peer& later : cluster.later_peers()) {
    try {
      tell(later, briefly);
    } catch (const Error&) {
      continue;
    }
  }
}

bool is_silence(mvd_status status) {
  return status == MVD_UNAVAILABLE || status == MVD_TIMEOUT || status == MVD_CANCELLED;
}

std::vector<Json> try_commit(const Cluster& cluster, std::vector<control::Request>& requests,
                             control::Stake stake, std::uint32_t& aborts, const WaitLimit& limit) {
  std::vector<Json> replies(requests.size());
  static_cast<void>(cluster.home().ask(control::Begin{stake.commit, aborts}, limit));
  try {
    // All in one order, so that the second daemon decides a race.
    for (std::size_t asked = 1; asked <= requests.size(); ++asked) {
      const std::uint32_t shard = stake.shard = static_cast<std::uint32_t>(asked % requests.size());
      requests[shard].stake = stake;
      replies[shard] = cluster.peers()[shard].ask(requests[shard], limit).body;
    }
  } catch (const Error& error) {
    tell_each(cluster, [&](const Peer& later, const WaitLimit& briefly) {
      Settled found{{stake.daemons.front()}};
      settle_on(cluster.home(), later, stake.commit, briefly, found);
    });
    if (stake.shard != 1) ++aborts;  // there, it has only lost a race
    if (stake.shard > 0 || !is_silence(error.status())) throw;
    fail(error.status(), "{}; the change has been made on all daemons or on none", error.what());
  }
  tell_each(cluster, [&](const Peer& later, const WaitLimit& briefly) {
    static_cast<void>(later.ask(control::Resolve{stake.commit, true}, briefly));
  });
  return replies;
}

}  // namespace

std::vector<Json> commit(const Cluster& cluster, std::vector<control::Request> requests,
                         const WaitLimit& limit) {
  if (requests.size() == 1) return {cluster.home().ask(requests.front(), limit).body};
  std::uint32_t aborts = 0;
  for (Wait wait(limit);; wait.back_off()) {
    try {
      if (Settled found = settle_all(cluster, limit); !found.is_busy)
        return try_commit(cluster, requests, {random_token(), 0, std::move(found.daemons)}, aborts,
                          limit);
    } catch (const Error& error) {
      if (error.status() != MVD_CONFLICT) throw;
    }
    if (wait.expired())
      fail(MVD_TIMEOUT, "waited {} s for other clients' changes to the tables", wait.seconds());
  }
}

bool settle(const Cluster& cluster) {
  return cluster.peers().size() > 1 && settle_all(cluster, cluster.limit()).has_resolved;
}

}  // namespace mvd::core
