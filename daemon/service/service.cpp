#include "service/service.h"

#include <fcntl.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <filesystem>

#include "base/error.h"
#include "base/text.h"
#include "wire/spec_json.h"

namespace mvd::daemon {
namespace {

using core::fail;
using core::Json;
using core::Message;

// Segments are named after the socket, which is how a daemon knows its predecessor's.
std::string segment_prefix(const std::string& socket_path) {
  const std::string path = std::filesystem::weakly_canonical(socket_path);
  return fmt::format("mvd.{:016x}.", XXH3_64bits(path.data(), path.size()));
}

std::string text_of(const Json& request, const char* field) {
  return request.at(field).get<std::string>();
}

std::string table_name(const Json& request) {
  std::string name = text_of(request, "name");
  core::check_name("table name", name);
  return name;
}

Message lend(const StoredTable& table, bool writable) {
  Message reply{.body = {{"spec", core::spec_to_json(table.shard.spec())}}};
  reply.descriptors.push_back(table.segment->lend(writable));
  return reply;
}

[[noreturn]] void report_missing(const std::string& name) {
  fail(MVD_NOT_FOUND, "there is no table '{}'", name);
}

}  // namespace

Service::Service(const Settings& settings)
    : socket_path_(settings.socket_path),
      instance_(core::random_token()),
      store_(settings.backing, settings.budget, segment_prefix(socket_path_), instance_),
      presence_(store_, settings.on_demand),
      clients_(presence_) {}

Message Service::answer(const Json& request, const core::Channel& channel) {
  if (request.contains("instance") && text_of(request, "instance") != instance_) {
    fail(MVD_STALE, "the session is stale: another daemon now serves {}", socket_path_);
  }
  sweep(Clients::Suspects::kHungUp);  // so that no answer counts a client that has already ended
  const std::string operation = text_of(request, "op");
  if (operation == "hello") return hello(request, channel);
  if (operation == "ensure") return ensure(request);
  if (operation == "open") return open(request);
  if (operation == "remove") return remove(request);
  if (operation == "join") return join(request);
  if (operation == "report") return report();
  fail(MVD_INVALID, "the daemon knows no such request");
}

void Service::sweep(Clients::Suspects suspects) {
  for (const auto& [client, job] : clients_.find_deaths(suspects)) {
    for (const Catalog* catalog : {&tables_, &job->tables}) {
      for (const TablePtr& table : catalog->tables()) {
        table->shard.stripes().repair_after(client, presence_.id());
      }
    }
    job->groups.bury(client);
  }
}

void Service::free_unused() {
  for (const JobPtr& job : clients_.jobs()) job->groups.free_unclaimed_seats(presence_.control());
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
  const core::ClientId client =
      clients_.admit(std::move(socket), reply.descriptors[0], channel.peer_credentials().pid, job,
                     request.at("worker").get<bool>());
  reply.body = {{"client", client}, {"instance", instance_}};
  return reply;
}

Message Service::ensure(const Json& request) {
  const std::string name = table_name(request);
  const core::Spec spec = core::spec_from_json(name, request.at("spec"));
  const JobPtr job = running_job(request);
  const bool for_job = spec.lifetime == MVD_LIFETIME_JOB;
  // A job sees both catalogs, and must not get two tables of one name.
  TablePtr table = (for_job ? tables_ : job->tables).find(name);
  if (!table) table = (for_job ? job->tables : tables_).find_or_create(name, spec, store_);
  if (!core::same_table(table->shard.spec(), spec)) {
    fail(MVD_MISMATCH, "table '{}' exists ({}) and differs from the one asked for ({})", name,
         core::describe(table->shard.spec()), core::describe(spec));
  }
  return lend(*table, true);
}

Message Service::open(const Json& request) {
  const std::string name = table_name(request);
  const JobPtr job = clients_.job(text_of(request, "job"));
  TablePtr table = job ? job->tables.find(name) : nullptr;
  if (!table) table = tables_.find(name);
  if (!table) report_missing(name);
  return lend(*table, request.at("writable").get<bool>());
}

Message Service::remove(const Json& request) {
  const std::string name = table_name(request);
  const JobPtr job = clients_.job(text_of(request, "job"));
  if (!(job && job->tables.remove(name)) && !tables_.remove(name)) report_missing(name);
  store_.collect();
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

Message Service::report() {
  Json tables = Json::array();
  const auto list = [&](const Catalog& catalog, const std::string& job) {
    for (const TablePtr& table : catalog.tables()) {
      tables.push_back({{"name", table->shard.name()},
                        {"job", job},
                        {"spec", core::spec_to_json(table->shard.spec())},
                        {"bytes", table->segment->size()}});
    }
  };
  list(tables_, "");
  for (const JobPtr& job : clients_.jobs()) list(job->tables, job->id);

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
                   {"tables", std::move(tables)}}};
}

}  // namespace mvd::daemon
