#pragma once

#include <chrono>
#include <deque>
#include <shared_mutex>
#include <string>

#include "cluster/publish.h"
#include "recovery/trails.h"
#include "service/allocator.h"
#include "service/catalog.h"
#include "service/clients.h"
#include "service/commits.h"
#include "service/freezer.h"
#include "service/presence.h"
#include "service/remote_calls.h"
#include "service/showcase.h"

namespace mvd::daemon {

namespace control = core::control;

struct Settings {
  std::string socket_path;
  core::Backing backing;
  std::optional<std::uint64_t> budget;
  bool is_of_job;          // it leaves when its job is over
  std::string owner = {};  // that job, unless the journal has it
  bool has_state_folder = false;
  core::Placement placement = {};
};

// How the saves into a state folder are going.
struct SaveStatus {
  std::string folder;
  std::optional<std::chrono::system_clock::time_point> saved_at = std::nullopt;
  std::string failure = {};  // of the latest try
};

// "40 s", "12 min" or "3.5 h".
std::string rounded_time(double seconds);

// What the daemon knows, and its answer to each request. Any thread may call it.
//
// Destroying it is as dying is: all that it holds stays for a successor, unless it was discarded.
class Service {
 public:
  // It adopts `remains`, unless that is null.
  explicit Service(const Settings& settings, Remains* remains = nullptr);

  // Throws what should go back as an error. The daemon's own requests have no channel.
  core::Message answer(const control::Request& request, const core::Channel* channel);

  // The same for a request that must not overlap the last save, as a remote client's.
  core::Message answer_unless_stale(const control::Request& request, const core::Channel* channel);

  // For the daemon to be a client of its own.
  [[nodiscard]] core::Caller own_caller() const;
  [[nodiscard]] core::DaemonLink own_link() const { return {own_cluster_}; }

  // While every table is stale, no write succeeds. The jobs may end of that, so they are held.
  void set_stale(bool stale);
  // Ends every handle, and frees the memory.
  void discard();
  // Makes sure of a keeper if one is needed. One that `stays` waits for a successor though no
  // client is left.
  void tend_keeper(bool stays = false);

  // Repairs after clients that died, tells their groups, and ends jobs that have no client left.
  void sweep(Clients::Suspects suspects);
  // Frees the seats and the memory that nobody maps, and repairs the removed tables that someone
  // does.
  void free_unused();

  struct Listed {
    ObjectPtr object;
    JobPtr job;  // null for the daemon's
  };
  [[nodiscard]] std::vector<Listed> objects() const;
  // Those with changes that are saved nowhere.
  [[nodiscard]] std::vector<std::string> unsaved_names() const;
  void set_save_status(SaveStatus status);
  // What answers control::SaveTogether, which comes with the asking job.
  using Saver = std::function<core::Json(const control::SaveTogether&, const std::string&)>;
  void set_saver(Saver saver);
  void seal_idle_shards();
  // While every table is stale, seals the rest. Returns what undoes that, or null if none was left.
  [[nodiscard]] std::function<void()> seal_all_shards();

  // For its remote workers to come back.
  void hold_job(const std::string& id) { jobs_.hold(id, Jobs::kTimeToReturn); }

  // Whether this is a job's daemon, and the job has come and gone.
  [[nodiscard]] bool is_job_over() const;
  [[nodiscard]] bool has_had_client() const { return has_had_client_; }

  // For a follower. It fails while the tables are stale.
  void show(std::span<const ObjectPtr> objects, const std::set<ObjectPtr>& spared,
            Showcase::Clock::time_point time);
  [[nodiscard]] Showcase& showcase() { return showcase_; }
  [[nodiscard]] Allocator& allocator() { return allocator_; }

  [[nodiscard]] const Clients& clients() const { return clients_; }
  [[nodiscard]] const Jobs& jobs() const { return jobs_; }
  [[nodiscard]] Journal& journal() { return journal_; }
  [[nodiscard]] Trails& trails() { return trails_; }
  [[nodiscard]] RemoteCalls& remote_calls() { return remote_calls_; }
  // A number that neither this daemon nor a predecessor has given out.
  [[nodiscard]] std::uint64_t new_number() const { return presence_.new_client_id(0); }
  // Of the memory, for as long as the handles on it are good. Empty once it has been freed.
  [[nodiscard]] std::string memory_instance() const;
  // Tells this process from any other daemon.
  [[nodiscard]] const std::string& instance() const { return instance_; }
  [[nodiscard]] const std::string& socket_path() const { return socket_path_; }

 private:
  // In adoption.cpp. The first two are false if something that clients may hold was lost.
  bool adopt_objects(Remains& remains);
  bool adopt_groups(Remains& remains);
  void adopt_drafts(Remains& remains);
  void adopt(Remains& remains);
  void mark_stale(bool stale);

  // Each gets the body of the request, and all of it.
  using Request = control::Request;
  core::Message handle(const control::Ensure& ensure, const Request& request);
  core::Message handle(const control::Open& open, const Request& request);
  core::Message handle(const control::Hold& hold, const Request& request);
  core::Message handle(const control::Promote& promote, const Request& request);
  core::Message handle(const control::Grow& grow, const Request& request);
  core::Message handle(const control::Resize& resize, const Request& request);
  core::Message handle(const control::Changes& changes, const Request& request);
  core::Message handle(const control::Drain& drain, const Request& request);
  core::Message handle(const control::Thaw& thaw, const Request& request);
  core::Message handle(const control::SaveTogether& save, const Request& request);
  core::Message handle(const control::OpenKept& open, const Request& request);
  core::Message handle(const control::Saved& saved, const Request& request);
  core::Message handle(const control::Pages& pages, const Request& request);
  core::Message handle(const control::Join& join, const Request& request);
  core::Message handle(const control::Restart& restart, const Request& request);
  core::Message handle(const control::Finish& finish, const Request& request);
  core::Message handle(const control::Agree& agree, const Request& request);
  // In publishing.cpp.
  core::Message handle(const control::Vacancy& vacancy, const Request& request);
  core::Message handle(const control::Room& room, const Request& request);
  core::Message handle(const control::Draft& draft, const Request& request);
  core::Message handle(const control::OpenDraft& open, const Request& request);
  core::Message handle(const control::DraftSnapshot& draft, const Request& request);
  core::Message handle(const control::KeepSnapshot& keep, const Request& request);
  core::Message handle(const control::OpenSnapshot& open, const Request& request);
  // In renaming.cpp.
  core::Message handle(const control::Publish& publish, const Request& request);
  core::Message handle(const control::Remove& remove, const Request& request);
  core::Message handle(const control::Unseal& unseal, const Request& request);
  core::Message handle(const control::Staged& staged, const Request& request);
  core::Message handle(const control::Begin& begin, const Request& request);
  core::Message handle(const control::Decide& decide, const Request& request);
  core::Message handle(const control::Resolve& resolve, const Request& request);
  std::optional<Renaming> plan_for(const control::Publish::Named& named, const Request& request);
  void carry_out(const Request& request, const std::function<std::vector<Renaming>()>& plan);
  void rename(std::span<const Renaming> renamings, core::Json change, bool is_decided);
  // In report.cpp.
  core::Message handle(const control::Report& report, const Request& request);

  core::Message admit(const control::Hello& hello, const core::Channel& channel);
  [[nodiscard]] Listed find_object(const Request& request, const std::string& name,
                                   const control::Owner& owner = {},
                                   const std::string& kind = "object") const;
  // The same for a change, which a follower refuses unless the object is a job's.
  [[nodiscard]] Listed find_own_object(const Request& request, const std::string& name,
                                       const control::Owner& owner = {},
                                       const std::string& kind = "object") const;
  [[nodiscard]] core::Message lend(const Listed& listed, bool writable, bool is_held = false) const;
  core::Message lend_draft(const Drafts::Draft& draft);
  void repair(const Catalog& catalog);
  void note_use(const Request& request, const std::string& name) const;
  // For the journal, beside what the request does: if the daemon dies before it has answered, the
  // client asks its successor, which must not do it again.
  core::Json receipt_for(const Request& request, core::Json change = core::Json::object());

  [[nodiscard]] Catalog& catalog_of(const JobPtr& job) { return job ? job->catalog : catalog_; }
  [[nodiscard]] JobPtr running_job(const Request& request) const;
  // Throws unless an object may be published under the name, with that lifetime.
  void check_vacant(const control::Destination& to, const Request& request) const;
  [[noreturn]] static void report_taken(const std::string& name);

  const std::string socket_path_;
  const std::string instance_;
  const bool is_of_job_;
  Segments segments_;
  Presence presence_;
  Journal journal_;
  Allocator allocator_;
  Registry registry_{journal_};
  Catalog catalog_{registry_, ""};
  Showcase showcase_{catalog_, presence_, journal_, allocator_};
  Drafts drafts_{journal_};
  Commits commits_{journal_, drafts_, std::bind_front(&Service::rename, this)};
  Freezer freezer_;
  RemoteCalls remote_calls_{freezer_};
  Trails trails_;
  Jobs jobs_;
  Clients clients_;
  const core::Cluster own_cluster_{
      [this](const Request& request) { return answer(request, nullptr); }, own_caller()};
  std::atomic<bool> has_had_client_;
  std::atomic<bool> has_nameless_segments_ = false;

  std::shared_mutex saver_mutex_;
  Saver saver_;

  std::shared_mutex staleness_;
  bool is_stale_ = false;

  std::mutex mutex_;                  // guards the rest
  std::deque<std::string> receipts_;  // their keys, oldest first
  SaveStatus save_status_;
};

}  // namespace mvd::daemon
