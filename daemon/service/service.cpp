#include "service/service.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "cluster/publish.h"
#include "protocol/spec_json.h"
#include "recovery/records.h"

namespace mvd::daemon {
namespace {

using core::fail;
using core::Json;
using core::Message;

constexpr const char* kSnapshotName = "mvd.snapshot";

std::string text_of(const Json& request, const char* field) {
  return request.at(field).get<std::string>();
}

std::string object_name(const Json& request) {
  std::string name = text_of(request, "name");
  core::check_name("name", name);
  return name;
}

void check_kind(const Object& object, const std::string& wanted) {
  object.check_whole();
  if (object.kind() != wanted)
    fail(MVD_MISMATCH, "'{}' is a {}, not a {}", object.name(), object.kind(), wanted);
}

// So that a client with another list of daemons does not destroy one shard of a table.
void check_place(const Object& object, const Json& request) {
  if (const core::Shard* const table = object.shard())
    core::check_share(object.name(), table->spec(), request.value("shard", 0U),
                      request.value("shards", 1U));
}

// A spec that is all zeros has none, as that of a loaded table.
std::optional<std::string> describe_init(const core::Spec& spec) {
  if (spec.init == MVD_INIT_CONSTANT && spec.init_a == 0 && spec.seed == 0) return std::nullopt;
  if (spec.init == MVD_INIT_CONSTANT) return fmt::format("constant({})", spec.init_a);
  return fmt::format("{}({}, {}, seed {})", spec.init == MVD_INIT_UNIFORM ? "uniform" : "normal",
                     spec.init_a, spec.init_b, spec.seed);
}

void check_init(const std::string& name, const core::Spec& found, const core::Spec& wanted) {
  const std::optional<std::string> had = describe_init(found);
  const std::optional<std::string> asked = describe_init(wanted);
  if (!had || !asked || had == asked) return;
  fail(MVD_MISMATCH,
       "table '{}' exists, and was created with the init {} and not {}; remove it or choose "
       "another name for new values, or give no init to go on with its own",
       name, *had, *asked);
}

[[noreturn]] void report_taken(const std::string& name) {
  fail(MVD_EXISTS, "'{}' exists already; remove it, or ask to replace it (--replace)", name);
}

}  // namespace

Message Service::answer(const Json& request, const core::Channel* channel) {
  if (const std::string known = request.value("instance", instance_);
      known != instance_ && known != std::to_string(presence_.page().instance)) {
    fail(MVD_STALE, "the session is stale: another daemon now serves {}", socket_path_);
  }
  if (journal_.has(record::kDone + request.value("request", ""))) return {};
  // So that no answer counts a client that has already ended, or what it was filling. To ask that
  // of every draft, for each draft of a set, would take the square of their number.
  sweep(Clients::Suspects::kHungUp);
  const std::string operation = text_of(request, "op");
  if (operation != "draft" || !request.contains("set")) drafts_.drop_abandoned();
  if (operation == "hello" && channel != nullptr) return hello(request, *channel);
  return dispatch(operation, request);
}

Message Service::dispatch(const std::string& operation, const Json& request) {
  if (operation == "ping") return {};
  if (operation == "ensure") return ensure(request);
  if (operation == "open") return open(request);
  if (operation == "remove") return remove(request);
  if (operation == "vacancy") return vacancy(request);
  if (operation == "draft") return draft(request);
  if (operation == "publish") return publish(request);
  if (operation == "publish_set") return publish_set(request);
  if (operation == "room") {
    allocator_.check_room("the checkpoint", request.at("bytes"));
    return {};
  }
  if (operation == "saved") return end_save(request);
  if (operation == "join") return join(request);
  if (operation == "open_draft") return drafts_.find(request.at("draft")).object->lend(true);
  if (operation == "draft_snapshot") return draft_snapshot(request);
  if (operation == "keep_snapshot") return keep_snapshot(request);
  if (operation == "open_snapshot") return open_snapshot(request);
  if (operation == "restart") {
    jobs_.relaunch(running_job(request));
    return {};
  }
  if (operation == "finish") {
    // Another run of the job may still be going.
    const std::string job = text_of(request, "job");
    if (clients_.count_launchers(job) == 1) jobs_.finish(job);
    return {};
  }
  if (operation == "agree") {
    running_job(request)->agree_on_daemons(text_of(request, "daemons"));
    return {};
  }
  if (operation == "finish_table") return settle_table(request, Object::Making::kFinished);
  if (operation == "withdraw_table") return settle_table(request, Object::Making::kWithdrawn);
  if (operation == "report") return report(request);
  if (operation == "pages") return {.body = find_object(request).object->pages()};
  fail(MVD_INVALID, "the daemon knows no such request");
}

Message Service::answer_remote(const Json& request, const core::Channel* channel) {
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

std::vector<Service::Listed> Service::objects() const {
  std::vector<Listed> all;
  for (const ObjectPtr& object : catalog_.objects()) all.push_back({object, nullptr});
  for (const JobPtr& job : jobs_.all()) {
    for (const ObjectPtr& object : job->catalog.objects()) all.push_back({object, job});
  }
  return all;
}

void Service::repair(const Catalog& catalog) {
  const core::Caller caller = own_link().caller;
  for (const ObjectPtr& object : catalog.objects()) {
    if (const core::Shard* table = object->shard()) table->stripes().repair_all(caller);
  }
}

void Service::sweep(Clients::Suspects suspects) {
  for (const auto& [client, job] : clients_.find_deaths(suspects)) {
    repair(catalog_);
    repair(job->catalog);
    job->groups.bury(client);
  }
}

void Service::free_unused() {
  for (const JobPtr& job : jobs_.all()) job->groups.free_unclaimed_seats(presence_.control());
  jobs_.end_unattended();
  drafts_.drop_abandoned();
  // Their pinned readers cannot.
  for (const auto& table : allocator_.retired_tables())
    table->stripes().repair_all(own_link().caller);
  allocator_.collect();
}

JobPtr Service::running_job(const Json& request) const {
  JobPtr job = jobs_.find(text_of(request, "job"));
  if (!job) fail(MVD_STALE, "the session is stale: its job has ended");
  return job;
}

// Only a worker's requests name a user.
void Service::note_use(const Json& request, const std::string& name) const {
  if (const JobPtr job = jobs_.find(request.value("user", ""))) job->note_use(name);
}

Json Service::receipt_for(const Json& request, Json change) {
  if (!request.contains("request")) return change;
  const std::lock_guard lock(mutex_);
  change[receipts_.emplace_back(record::kDone + text_of(request, "request"))] = true;
  if (receipts_.size() > core::kMaxOpenRequests) {
    journal_.note(change_of(receipts_.front(), nullptr));
    receipts_.pop_front();
  }
  return change;
}

Message Service::hello(const Json& request, const core::Channel& channel) {
  Jobs::Arrival arrival{.job = text_of(request, "job"),
                        .worker = request.at("worker"),
                        .is_remote = request.value("remote", false),
                        .is_named = request.value("named", false)};
  core::check_name("job id", arrival.job);
  if (request.contains("launcher"))
    arrival.launcher = request.at("launcher").get<core::ProcessId>();
  if (request.contains("mvd_run")) arrival.mvd_run = request.at("mvd_run").get<core::ProcessId>();
  if (request.contains("attempt")) arrival.attempt = request.at("attempt").get<int>();
  // The next run of the job must not find this one's tables.
  if (is_job_over()) fail(MVD_UNAVAILABLE, "the daemon at {} is leaving", socket_path_);
  Message reply;
  reply.descriptors.push_back(presence_.open_control());  // becomes the life lock
  reply.descriptors.push_back(presence_.open_control());
  core::Descriptor socket(core::checked(fcntl(channel.fd(), F_DUPFD_CLOEXEC, 0), "keep a socket"));
  // A remote client names its process.
  const pid_t pid = core::pid_of(request.value("pid", channel.peer_credentials().pid));
  const core::ClientId client =
      clients_.admit(std::move(socket), std::span(reply.descriptors).first<2>(), pid, arrival,
                     request.value("cpus", std::vector<unsigned>()));
  has_had_client_ = true;
  reply.body = {{"client", client}, {"instance", presence_.page().instance.load()}};
  return reply;
}

Message Service::ensure(const Json& request) {
  const std::string name = object_name(request);
  const core::Spec spec = core::spec_from_json(name, request.at("spec"));
  const JobPtr job = running_job(request);
  const bool for_job = spec.lifetime == MVD_LIFETIME_JOB;
  // A job sees both catalogs, and must not get two tables of one name.
  ObjectPtr table = (for_job ? catalog_ : job->catalog).find(name);
  if (!table) table = (for_job ? job->catalog : catalog_).find_or_create(name, spec, allocator_);
  check_kind(*table, core::kTableObject);
  core::check_share(name, table->shard()->spec(), spec.share.shard, spec.share.shards);
  if (!core::same_table(table->shard()->spec(), spec)) {
    fail(MVD_MISMATCH, "table '{}' exists ({}) and differs from the one asked for ({})", name,
         core::describe(table->shard()->spec()), core::describe(spec));
  }
  check_init(name, table->shard()->spec(), spec);
  note_use(request, name);
  return table->lend(true);
}

// A request may say whose object it means; else a job sees its own, and then the daemon's.
Service::Listed Service::find_object(const Json& request) const {
  const std::string name = object_name(request);
  const bool has_owner = request.contains("owner");
  const std::string id = text_of(request, has_owner ? "owner" : "job");
  const JobPtr job = jobs_.find(id);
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
  if (request.contains("save")) object->begin_save(text_of(request, "save"));
  // A checkpoint names the owners, and makes no use of their objects.
  if (!request.contains("owner")) note_use(request, object->name());
  return reply;
}

Message Service::remove(const Json& request) {
  auto [object, job] = find_object(request);
  if (!request.value("any_shard", false)) check_place(*object, request);
  if (!catalog_of(job).remove(*object, receipt_for(request)))
    fail(MVD_NOT_FOUND, "there is no object '{}'", object->name());
  for (const JobPtr& user : job ? std::vector{job} : jobs_.all()) user->forget_use(object->name());
  object.reset();  // so that its memory can be collected
  allocator_.collect();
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
  if (withdraws) catalog_of(job).remove(*object, receipt_for(request));
  catalog_of(job).record_again(*object);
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
    allocator_.check_room(fmt::format("'{}'", object_name(request)), bytes);
  return {};
}

Message Service::lend_draft(const Drafts::Draft& draft) {
  Message reply = draft.object->lend(true);
  reply.body["draft"] = draft.object->serial();
  drafts_.add(draft);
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
                name, core::spec_from_json(name, request.at("spec")), allocator_,
                request.contains("set") ? Object::kToBeRestored : Object::kBlank)
          : std::make_shared<Object>(name, kind, request.at("facts"), request.at("bytes"),
                                     allocator_);
  return lend_draft({object, request.value("set", ""), owner});
}

Message Service::publish(const Json& request) {
  const Drafts::Taken taken = drafts_.take(request.at("draft"));
  const ObjectPtr& object = taken.drafts.front().object;
  check_vacant(request);
  const JobPtr job = running_job(request);
  if (request.value("from_file", false)) object->mark_saved();
  note_use(request, object->name());
  const Catalog::Entry entry{request.at("for_job") ? &job->catalog : &catalog_, object};
  if (!Catalog::install({&entry, 1}, request.at("replace"), receipt_for(request, taken.erasure())))
    report_taken(object->name());
  spdlog::info("published {} '{}'", object->kind(), object->name());
  return {};
}

// A checkpoint's objects, all or none.
Message Service::publish_set(const Json& request) {
  const Drafts::Taken taken = drafts_.take_set(text_of(request, "set"), request.at("count"));
  const auto lasting = request.value("lasting", std::set<std::string>());
  std::vector<JobPtr> owners;
  std::vector<Catalog::Entry> entries;
  for (const auto& [object, set, owner] : taken.drafts) {
    object->mark_saved();
    note_use(request, object->name());
    entries.push_back(
        {owner.empty()
             ? &catalog_
             : &owners.emplace_back(jobs_.expect(owner, lasting.contains(owner)))->catalog,
         object});
  }
  Catalog::install(entries, true, receipt_for(request, taken.erasure()));
  return {};
}

Message Service::end_save(const Json& request) {
  for (const auto& [object, job] : objects()) {
    if (object->end_save(text_of(request, "save"))) catalog_of(job).record_again(*object);
  }
  return {};
}

Message Service::join(const Json& request) {
  const JobPtr job = running_job(request);
  const Groups::Claim claim{request.at("client").get<core::ClientId>(),
                            request.at("rank").get<int>(), request.at("ranks").get<int>()};
  Message reply;
  reply.descriptors.push_back(job->groups.join(claim, presence_.control(), allocator_));
  // It may have died, and been buried, while this request was on its way.
  if (!presence_.control().lives(claim.client)) job->groups.bury(claim.client);
  return reply;
}

Message Service::draft_snapshot(const Json& request) {
  return lend_draft({std::make_shared<Object>(
      kSnapshotName, core::kSnapshotObject, request.at("facts"), request.at("bytes"), allocator_)});
}

// A request from before a restart is refused, or the new ranks might load different snapshots.
Message Service::keep_snapshot(const Json& request) {
  const Drafts::Taken taken = drafts_.take(request.at("draft"));
  const JobPtr job = running_job(request);
  const Catalog::Entry entry{&job->catalog, taken.drafts.front().object};
  job->note_use(kSnapshotName);
  job->groups.while_running(request.at("group"), [&] {
    if (const ObjectPtr old = job->catalog.find(kSnapshotName); old && !old->is_lost())
      check_kind(*old, entry.object->kind());
    Catalog::install({&entry, 1}, true, receipt_for(request, taken.erasure()));
  });
  return {};
}

Message Service::open_snapshot(const Json& request) {
  const JobPtr job = running_job(request);
  const ObjectPtr snapshot = job->catalog.find(kSnapshotName);
  if (!snapshot) return {};
  check_kind(*snapshot, core::kSnapshotObject);
  job->note_use(kSnapshotName);
  return snapshot->lend(false);
}

}  // namespace mvd::daemon
