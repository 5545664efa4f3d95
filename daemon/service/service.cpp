#include "service/service.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/text.h"
#include "cluster/publish.h"
#include "wire/spec_json.h"

namespace mvd::daemon {
namespace {

using core::fail;
using core::Json;
using core::Message;

constexpr const char* kSnapshotName = "mvd.snapshot";

// Segments are named after the socket, which is how a daemon knows its predecessor's.
std::string segment_prefix(const std::string& socket_path) {
  const std::string path = std::filesystem::weakly_canonical(socket_path);
  return fmt::format("mvd.{:016x}.", XXH3_64bits(path.data(), path.size()));
}

std::string text_of(const Json& request, const char* field) {
  return request.at(field).get<std::string>();
}

std::string object_name(const Json& request) {
  std::string name = text_of(request, "name");
  core::check_name("name", name);
  return name;
}

void check_kind(const Object& object, const std::string& wanted) {
  if (object.kind() != wanted)
    fail(MVD_MISMATCH, "'{}' is a {}, not a {}", object.name(), object.kind(), wanted);
}

// So that a client with another list of daemons does not destroy one shard of a table.
void check_place(const Object& object, const Json& request) {
  if (const core::Shard* const table = object.shard())
    core::check_share(object.name(), table->spec(), request.value("shard", 0U),
                      request.value("shards", 1U));
}

[[noreturn]] void report_taken(const std::string& name) {
  fail(MVD_EXISTS, "'{}' exists already; remove it, or ask to replace it (--replace)", name);
}

}  // namespace

Service::Service(const Settings& settings)
    : socket_path_(settings.socket_path),
      instance_(core::random_token()),
      has_state_folder_(settings.saves_on_stopping),
      store_(settings.backing, settings.budget, settings.placement, segment_prefix(socket_path_),
             instance_),
      presence_(store_, settings.on_demand),
      clients_(presence_) {}

Message Service::answer(const Json& request, const core::Channel* channel) {
  if (request.contains("instance") && text_of(request, "instance") != instance_) {
    fail(MVD_STALE, "the session is stale: another daemon now serves {}", socket_path_);
  }
  sweep(Clients::Suspects::kHungUp);  // so that no answer counts a client that has already ended
  const std::string operation = text_of(request, "op");
  if (operation == "hello" && channel != nullptr) return hello(request, *channel);
  if (operation == "ensure") return ensure(request);
  if (operation == "open") return open(request);
  if (operation == "remove") return remove(request);
  if (operation == "vacancy") return vacancy(request);
  if (operation == "draft") return draft(request);
  if (operation == "publish") return publish(request);
  if (operation == "publish_set") return publish_set(request);
  if (operation == "room") {
    store_.check_room("the checkpoint", request.at("bytes"));
    return {};
  }
  if (operation == "join") return join(request);
  if (operation == "open_draft") return drafts_.find(request.at("draft")).object->lend(true);
  if (operation == "draft_snapshot") return draft_snapshot(request);
  if (operation == "keep_snapshot") return keep_snapshot(request);
  if (operation == "open_snapshot") return open_snapshot(request);
  if (operation == "restart") return restart(request);
  if (operation == "finish") {
    clients_.finish_job(text_of(request, "job"));
    return {};
  }
  if (operation == "agree") {
    running_job(request)->agree_on_daemons(text_of(request, "daemons"));
    return {};
  }
  if (operation == "finish_table") return settle_table(request, Object::Making::kFinished);
  if (operation == "withdraw_table") return settle_table(request, Object::Making::kWithdrawn);
  if (operation == "report") return report(request.value("activity", false));
  if (operation == "pages") return {.body = find_object(request).first->pages()};
  fail(MVD_INVALID, "the daemon knows no such request");
}

Message Service::answer_guest(const Json& request, const core::Channel* channel) {
  const std::shared_lock lock(staleness_);
  if (is_stale_) fail(MVD_STALE, "the daemon is stopping");
  return answer(request, channel);
}

core::DaemonLink Service::own_link() {
  return {[this](const Json& request, const core::WaitLimit& /*limit*/) {
            return answer(request, nullptr);
          },
          {presence_.id(), &presence_.control(), {.seconds = core::default_timeout()}}};
}

void Service::set_stale(bool stale) {
  const std::lock_guard lock(staleness_);
  is_stale_ = stale;
  if (stale) clients_.keep_jobs();
  std::vector<ObjectPtr> objects = catalog_.objects();
  for (const JobPtr& job : clients_.jobs())
    std::ranges::copy(job->catalog.objects(), std::back_inserter(objects));
  for (const ObjectPtr& object : objects) {
    if (const core::Shard* table = object->shard()) table->mark_removed(stale);
  }
}

void Service::sweep(Clients::Suspects suspects) {
  for (const auto& [client, job] : clients_.find_deaths(suspects)) {
    for (const Catalog* catalog : {&catalog_, &job->catalog}) {
      for (const ObjectPtr& object : catalog->objects()) {
        if (const core::Shard* table = object->shard())
          table->stripes().repair_all(own_link().caller);
      }
    }
    job->groups.bury(client);
  }
  drafts_.drop_abandoned();
}

void Service::free_unused() {
  for (const JobPtr& job : clients_.jobs()) job->groups.free_unclaimed_seats(presence_.control());
  clients_.forget_empty_jobs();
  // Their pinned readers cannot.
  for (const auto& table : store_.retired_tables()) table->stripes().repair_all(own_link().caller);
  store_.collect();
}

JobPtr Service::running_job(const Json& request) const {
  JobPtr job = clients_.job(text_of(request, "job"));
  if (!job) fail(MVD_STALE, "the session is stale: its job has ended");
  return job;
}

Message Service::hello(const Json& request, const core::Channel& channel) {
  const std::string job = text_of(request, "job");
  core::check_name("job id", job);
  Message reply;
  reply.descriptors.push_back(presence_.open_control());  // becomes the life lock
  reply.descriptors.push_back(presence_.open_control());
  core::Descriptor socket(core::checked(fcntl(channel.fd(), F_DUPFD_CLOEXEC, 0), "keep a socket"));
  // A remote client names its process.
  const pid_t pid = core::pid_of(request.value("pid", channel.peer_credentials().pid));
  const core::ClientId client = clients_.admit(std::move(socket), reply.descriptors[0], pid, job,
                                               request.at("worker").get<bool>());
  if (request.value("named", false) && (has_state_folder_ || clients_.is_kept(job)))
    clients_.make_lasting(job);
  reply.body = {{"client", client}, {"instance", instance_}};
  return reply;
}

Message Service::ensure(const Json& request) {
  const std::string name = object_name(request);
  const core::Spec spec = core::spec_from_json(name, request.at("spec"));
  const JobPtr job = running_job(request);
  const bool for_job = spec.lifetime == MVD_LIFETIME_JOB;
  // A job sees both catalogs, and must not get two tables of one name.
  ObjectPtr table = (for_job ? catalog_ : job->catalog).find(name);
  if (!table) table = (for_job ? job->catalog : catalog_).find_or_create(name, spec, store_);
  check_kind(*table, core::kTableObject);
  core::check_share(name, table->shard()->spec(), spec.share.shard, spec.share.shards);
  if (!core::same_table(table->shard()->spec(), spec)) {
    fail(MVD_MISMATCH, "table '{}' exists ({}) and differs from the one asked for ({})", name,
         core::describe(table->shard()->spec()), core::describe(spec));
  }
  return table->lend(true);
}

// With its job, or null for the daemon's. A request may say whose object it means; else a job sees
// its own, and then the daemon's.
std::pair<ObjectPtr, JobPtr> Service::find_object(const Json& request) const {
  const std::string name = object_name(request);
  const bool has_owner = request.contains("owner");
  const std::string id = text_of(request, has_owner ? "owner" : "job");
  const JobPtr job = clients_.job(id);
  if (ObjectPtr own = job ? job->catalog.find(name) : nullptr) return {std::move(own), job};
  ObjectPtr object = !has_owner || id.empty() ? catalog_.find(name) : nullptr;
  if (!object) fail(MVD_NOT_FOUND, "there is no {} '{}'", request.value("object", "object"), name);
  return {std::move(object), nullptr};
}

Message Service::open(const Json& request) {
  const auto [object, job] = find_object(request);
  if (request.contains("object")) check_kind(*object, request.at("object"));
  Message reply = object->lend(object->shard() != nullptr && request.value("writable", false));
  reply.body["owner"] = job ? job->id : "";
  return reply;
}

Message Service::remove(const Json& request) {
  auto [object, job] = find_object(request);
  if (!request.value("any_shard", false)) check_place(*object, request);
  object.reset();  // so that its memory can be collected
  if (!(job ? job->catalog : catalog_).remove(object_name(request)))
    fail(MVD_NOT_FOUND, "there is no object '{}'", object_name(request));
  store_.collect();
  return {};
}

Message Service::settle_table(const Json& request, Object::Making wish) {
  const auto [object, job] = find_object(request);
  const core::Shard* const table = object->shard();
  const bool withdraws = wish == Object::Making::kWithdrawn;
  const bool is_meant = table != nullptr && table->spec().share.table_id == request.at("table");
  if (!is_meant || (table->spec().share.shard == 0 && object->settle(wish) != wish)) {
    if (is_meant && withdraws) fail(MVD_EXISTS, "table '{}' has been finished", object->name());
    fail(MVD_NOT_FOUND, "table '{}' was removed while it was being created", object->name());
  }
  if (withdraws) (job ? job->catalog : catalog_).remove(object->name(), object.get());
  return {};
}

void Service::check_vacant(const Json& request) const {
  const std::string name = object_name(request);
  const JobPtr job = running_job(request);
  const bool for_job = request.at("for_job");
  if ((for_job ? catalog_ : job->catalog).find(name))
    fail(MVD_EXISTS, "'{}' exists already, with another lifetime; remove it first", name);
  if (!request.at("replace") && (for_job ? job->catalog : catalog_).find(name)) report_taken(name);
}

Message Service::vacancy(const Json& request) {
  check_vacant(request);
  const JobPtr job = running_job(request);
  if (const ObjectPtr old =
          (request.at("for_job") ? job->catalog : catalog_).find(object_name(request)))
    check_place(*old, request);
  if (const std::uint64_t bytes = request.at("bytes"); bytes > 0)
    store_.check_room(fmt::format("'{}'", object_name(request)), bytes);
  return {};
}

Message Service::lend_draft(const Drafts::Draft& draft) {
  Message reply = draft.object->lend(true);
  reply.body["draft"] = drafts_.add(draft);
  return reply;
}

Message Service::draft(const Json& request) {
  if (!request.contains("set")) check_vacant(request);
  const std::string owner = request.value("owner", "");
  if (!owner.empty()) core::check_name("job id", owner);
  const std::string name = object_name(request);
  const std::string kind = text_of(request, "object");
  const ObjectPtr object =
      kind == core::kTableObject
          ? std::make_shared<Object>(
                name, core::spec_from_json(name, request.at("spec")), store_,
                request.contains("set") ? Object::kToBeRestored : Object::kBlank)
          : std::make_shared<Object>(name, kind, request.at("facts"), request.at("bytes"), store_);
  return lend_draft({object, request.value("set", ""), owner});
}

Message Service::publish(const Json& request) {
  const ObjectPtr object = drafts_.take(request.at("draft"));
  check_vacant(request);
  const JobPtr job = running_job(request);
  if (!(request.at("for_job") ? job->catalog : catalog_).install(object, request.at("replace")))
    report_taken(object->name());
  spdlog::info("published {} '{}'", object->kind(), object->name());
  return {};
}

// All or none, since nothing can fail once the drafts have been taken.
Message Service::publish_set(const Json& request) {
  const std::vector<Drafts::Draft> drafts =
      drafts_.take_set(text_of(request, "set"), request.at("count"));
  for (const Drafts::Draft& draft : drafts)
    (draft.owner.empty() ? catalog_ : clients_.expect_job(draft.owner)->catalog)
        .install(draft.object, true);
  return {};
}

Message Service::join(const Json& request) {
  const JobPtr job = running_job(request);
  const Groups::Claim claim{job->id, request.at("client").get<core::ClientId>(),
                            request.at("rank").get<int>(), request.at("ranks").get<int>()};
  Message reply;
  reply.descriptors.push_back(job->groups.join(claim, presence_.control(), store_));
  // It may have died, and been buried, while this request was on its way.
  if (!presence_.control().lives(claim.client)) job->groups.bury(claim.client);
  return reply;
}

Message Service::draft_snapshot(const Json& request) {
  return lend_draft({std::make_shared<Object>(kSnapshotName, core::kSnapshotObject,
                                              request.at("facts"), request.at("bytes"), store_)});
}

// A request from before a restart is refused, or the new ranks might load different snapshots.
Message Service::keep_snapshot(const Json& request) {
  const ObjectPtr snapshot = drafts_.take(request.at("draft"));
  const JobPtr job = running_job(request);
  job->groups.while_running(request.at("group"), [&] {
    if (const ObjectPtr old = job->catalog.find(kSnapshotName)) check_kind(*old, snapshot->kind());
    job->catalog.install(snapshot, true);
  });
  return {};
}

Message Service::open_snapshot(const Json& request) {
  const ObjectPtr snapshot = running_job(request)->catalog.find(kSnapshotName);
  if (!snapshot) return {};
  check_kind(*snapshot, core::kSnapshotObject);
  return snapshot->lend(false);
}

// The job is as new, but for its snapshot.
Message Service::restart(const Json& request) {
  const JobPtr job = running_job(request);
  job->restart();
  for (const ObjectPtr& object : job->catalog.objects()) {
    if (object->kind() != core::kSnapshotObject) job->catalog.remove(object->name());
  }
  return {};
}

Message Service::report(bool with_activity) {
  Json objects = Json::array();
  const auto list = [&](const Catalog& catalog, const std::string& job) {
    for (const ObjectPtr& object : catalog.objects()) {
      objects.push_back(object->description());
      objects.back()["job"] = job;
      if (with_activity && object->shard() != nullptr)
        objects.back().update({{"activity", object->activity()},
                               {"serial", instance_ + "." + std::to_string(object->serial())}});
    }
  };
  list(catalog_, "");
  Json waits = Json::array();
  for (const JobPtr& job : clients_.jobs()) {
    list(job->catalog, job->id);
    for (Json& wait : job->groups.waits()) {
      wait["job"] = job->id;
      waits.push_back(std::move(wait));
    }
  }

  Json workers = Json::array();
  for (const auto& [pid, job] : clients_.workers()) workers.push_back({{"pid", pid}, {"job", job}});

  const Store::Usage usage = store_.usage();
  return {.body = {{"version", MVD_VERSION},
                   {"pid", getpid()},
                   {"socket", socket_path_},
                   {"backing", store_.backing() == core::Backing::kShm ? "shm" : "memfd"},
                   {"memory_used", usage.used},
                   {"memory_retired", usage.retired},
                   {"memory_budget", usage.budget ? Json(*usage.budget) : Json()},
                   {"workers", std::move(workers)},
                   {"waits", std::move(waits)},
                   {"objects", std::move(objects)}}};
}

}  // namespace mvd::daemon
