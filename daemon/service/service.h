#pragma once

#include <shared_mutex>
#include <string>

#include "cluster/publish.h"
#include "service/catalog.h"
#include "service/clients.h"
#include "service/drafts.h"
#include "service/presence.h"
#include "service/store.h"

namespace mvd::daemon {

struct Settings {
  std::string socket_path;
  core::Backing backing;
  std::optional<std::uint64_t> budget;
  bool on_demand;  // leave with the last client
  bool saves_on_stopping = false;
  core::Placement placement = {};
};

// What the daemon knows, and its answer to each request. Any thread may call it.
class Service {
 public:
  explicit Service(const Settings& settings);

  // Throws what should go back as an error. The daemon's own requests have no channel.
  core::Message answer(const core::Json& request, const core::Channel* channel);

  // The same for a remote client, whose requests nothing else holds back during the last save.
  core::Message answer_guest(const core::Json& request, const core::Channel* channel);

  // For the daemon to be a client of its own.
  [[nodiscard]] core::DaemonLink own_link();

  // While every table is stale, no write succeeds. The jobs may end of that, so they last from here
  // on.
  void set_stale(bool stale);

  // Repairs after clients that died, tells their groups, and ends jobs that have no client left.
  void sweep(Clients::Suspects suspects);
  // Frees the seats and the memory that nobody maps, and repairs the removed tables that someone
  // does.
  void free_unused();

  [[nodiscard]] const Clients& clients() const { return clients_; }
  [[nodiscard]] const std::string& instance() const { return instance_; }
  [[nodiscard]] const std::string& socket_path() const { return socket_path_; }

 private:
  core::Message hello(const core::Json& request, const core::Channel& channel);
  core::Message ensure(const core::Json& request);
  [[nodiscard]] std::pair<ObjectPtr, JobPtr> find_object(const core::Json& request) const;
  core::Message open(const core::Json& request);
  core::Message remove(const core::Json& request);
  core::Message settle_table(const core::Json& request, Object::Making wish);
  core::Message vacancy(const core::Json& request);
  core::Message draft(const core::Json& request);
  core::Message publish(const core::Json& request);
  core::Message publish_set(const core::Json& request);
  core::Message join(const core::Json& request);
  core::Message draft_snapshot(const core::Json& request);
  core::Message keep_snapshot(const core::Json& request);
  core::Message open_snapshot(const core::Json& request);
  core::Message restart(const core::Json& request);
  core::Message report(bool with_activity);

  core::Message lend_draft(const Drafts::Draft& draft);

  [[nodiscard]] JobPtr running_job(const core::Json& request) const;
  // Throws unless an object may be published under the name, with that lifetime.
  void check_vacant(const core::Json& request) const;

  const std::string socket_path_;
  const std::string instance_;
  const bool has_state_folder_;
  Store store_;
  Presence presence_;
  Catalog catalog_;
  Drafts drafts_;
  Clients clients_;
  std::shared_mutex staleness_;
  bool is_stale_ = false;
};

}  // namespace mvd::daemon
