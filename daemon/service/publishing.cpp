// The requests by which a client fills an object unseen, and then gives it a name.
#include <spdlog/spdlog.h>

#include <set>

#include "base/error.h"
#include "base/text.h"
#include "service/service.h"

namespace mvd::daemon {
namespace {

using core::fail;
using core::Message;

constexpr const char* kSnapshotName = "mvd.snapshot";

[[noreturn]] void report_taken(const std::string& name) {
  fail(MVD_EXISTS, "'{}' exists already; remove it, or ask to replace it (--replace)", name);
}

}  // namespace

void Service::check_vacant(const control::Destination& to, const Request& request) const {
  const JobPtr job = running_job(request);
  if (!to.for_job) showcase_.check_writable(to.name);
  if ((to.for_job ? catalog_ : job->catalog).find(to.name))
    fail(MVD_EXISTS, "'{}' exists already, with another lifetime; remove it first", to.name);
  if (!to.replace && (to.for_job ? job->catalog : catalog_).find(to.name)) report_taken(to.name);
}

Message Service::handle(const control::Vacancy& vacancy, const Request& request) {
  const control::Destination& to = vacancy.to;
  check_vacant(to, request);
  const JobPtr job = running_job(request);
  if (const ObjectPtr old = (to.for_job ? job->catalog : catalog_).find(to.name))
    old->check_place(0, vacancy.shards);
  if (vacancy.bytes > 0) allocator_.check_room(fmt::format("'{}'", to.name), vacancy.bytes);
  return {};
}

Message Service::handle(const control::Room& room, const Request& /*request*/) {
  allocator_.check_room("the checkpoint", room.bytes);
  return {};
}

Message Service::lend_draft(const Drafts::Draft& draft) {
  Message reply = draft.object->lend(true);
  reply.body["draft"] = draft.object->serial();
  drafts_.add(draft);
  return reply;
}

Message Service::handle(const control::Draft& draft, const Request& request) {
  if (draft.set.empty()) check_vacant(draft.to, request);
  if (!draft.set.empty() && draft.owner.empty()) showcase_.check_writable(draft.to.name);
  if (!draft.owner.empty()) core::check_name("job id", draft.owner);
  const std::string& name = draft.to.name;
  const ObjectPtr object =
      draft.spec
          ? std::make_shared<Object>(name, *draft.spec, allocator_,
                                     draft.set.empty() ? Object::kBlank : Object::kToBeRestored)
          : std::make_shared<Object>(name, draft.object, draft.facts, draft.bytes, allocator_);
  return lend_draft({object, draft.set, draft.owner});
}

Message Service::handle(const control::OpenDraft& open, const Request& /*request*/) {
  return drafts_.find(open.draft).object->lend(true);
}

Message Service::handle(const control::Publish& publish, const Request& request) {
  std::vector<std::uint64_t> serials;
  std::set<std::string> names;
  for (const auto& [to, draft, from_file] : publish.drafts) {
    serials.push_back(draft);
    if (!names.insert(drafts_.find(draft).object->name()).second)
      fail(MVD_INVALID, "two of the drafts have the name '{}'", to.name);
  }
  const Drafts::Taken taken = drafts_.take(serials);
  const JobPtr job = running_job(request);
  std::vector<Catalog::Entry> entries;
  for (const auto& [to, draft, from_file] : publish.drafts) {
    const ObjectPtr& object = taken.drafts[entries.size()].object;
    check_vacant(to, request);
    if (from_file) object->mark_saved();
    note_use(request, object->name());
    entries.push_back({to.for_job ? &job->catalog : &catalog_, object, to.replace});
  }
  if (const auto* refused = Catalog::install(entries, receipt_for(request, taken.erasure())))
    report_taken(refused->object->name());
  for (const Catalog::Entry& entry : entries)
    spdlog::info("published {} '{}'", entry.object->kind(), entry.object->name());
  return {};
}

// A checkpoint's objects, all or none.
Message Service::handle(const control::PublishSet& publish, const Request& request) {
  const Drafts::Taken taken = drafts_.take_set(publish.set, publish.count);
  std::vector<JobPtr> owners;
  std::vector<Catalog::Entry> entries;
  for (const auto& [object, set, owner] : taken.drafts) {
    if (owner.empty()) showcase_.check_writable(object->name());
    object->mark_saved();
    note_use(request, object->name());
    entries.push_back(
        {owner.empty()
             ? &catalog_
             : &owners.emplace_back(jobs_.expect(owner, publish.lasting.contains(owner)))->catalog,
         object});
  }
  Catalog::install(entries, receipt_for(request, taken.erasure()));
  return {};
}

Message Service::handle(const control::DraftSnapshot& draft, const Request& /*request*/) {
  return lend_draft({std::make_shared<Object>(kSnapshotName, core::kSnapshotObject, draft.facts,
                                              draft.bytes, allocator_)});
}

// A request from before a restart is refused, or the new ranks might load different snapshots.
Message Service::handle(const control::KeepSnapshot& keep, const Request& request) {
  const Drafts::Taken taken = drafts_.take({&keep.draft, 1});
  const JobPtr job = running_job(request);
  const Catalog::Entry entry{&job->catalog, taken.drafts.front().object};
  job->note_use(kSnapshotName);
  job->groups.while_running(keep.group, [&] {
    if (const ObjectPtr old = job->catalog.find(kSnapshotName); old && !old->is_lost())
      old->check_kind(entry.object->kind());
    Catalog::install({&entry, 1}, receipt_for(request, taken.erasure()));
  });
  return {};
}

Message Service::handle(const control::OpenSnapshot& /*open*/, const Request& request) {
  const JobPtr job = running_job(request);
  const ObjectPtr snapshot = job->catalog.find(kSnapshotName);
  if (!snapshot) return {};
  snapshot->check_kind(core::kSnapshotObject);
  job->note_use(kSnapshotName);
  return snapshot->lend(false);
}

}  // namespace mvd::daemon
