// The requests that change what names stand for, on this daemon alone or in a commit of several.
#include <spdlog/spdlog.h>

#include <set>

#include "base/error.h"
#include "base/text.h"
#include "service/service.h"

namespace mvd::daemon {

using core::fail;
using core::Message;

void Service::rename(std::span<const Renaming> renamings, core::Json change, bool is_decided) {
  std::vector<JobPtr> owners;
  for (const Renaming& each : renamings) {
    const bool is_expected = each.is_restored && !each.owner.empty();
    owners.push_back(is_expected ? jobs_.expect(each.owner, each.is_lasting)
                                 : jobs_.find(each.owner));
    if (!owners.back() && !each.owner.empty() && !is_decided)
      fail(MVD_STALE, "the session is stale: its job has ended");
  }
  const Drafts::Taken taken = drafts_.take(drafts_among(renamings), is_decided);
  change.update(taken.erasure());
  std::vector<Catalog::Entry> entries;
  auto draft = taken.drafts.begin();
  for (std::size_t i = 0; i < renamings.size(); ++i) {
    const Renaming& each = renamings[i];
    ObjectPtr object = each.draft != 0 ? (draft++)->object : nullptr;
    if (!owners[i] && !each.owner.empty()) continue;
    entries.push_back(
        {&catalog_of(owners[i]), each.name, std::move(object), each.is_forced, each.unseals_as});
  }
  if (const auto* refused = Catalog::install(registry_, entries, std::move(change), is_decided)) {
    if (refused->object) report_taken(refused->name);
    fail(MVD_NOT_FOUND, "there is no object '{}'", refused->name);
  }
  for (std::size_t i = 0; i < renamings.size(); ++i) {
    const Renaming& each = renamings[i];
    if (each.unseals_as != 0 || each.is_restored) continue;
    spdlog::info("{} '{}'", each.draft != 0 ? "published" : "removed", each.name);
    if (each.draft != 0) continue;
    for (const JobPtr& user : owners[i] ? std::vector{owners[i]} : jobs_.all())
      user->forget_use(each.name);
  }
}

void Service::carry_out(const Request& request,
                        const std::function<std::vector<Renaming>()>& plan) {
  if (request.stake) {
    commits_.take_part(*request.stake, plan,
                       [&](core::Json change) { return receipt_for(request, std::move(change)); });
  } else {
    const std::vector<Renaming> renamings = plan();
    rename(renamings, receipt_for(request), false);
  }
  allocator_.collect();
}

std::optional<Renaming> Service::plan_for(const control::Publish::Named& named,
                                          const Request& request) {
  const auto& [to, draft, from_file] = named;
  const std::string owner = to.restored_to.value_or(to.for_job ? request.job.value_or("") : "");
  const JobPtr job = jobs_.find(owner);
  const ObjectPtr old = job || owner.empty() ? catalog_of(job).find(to.name) : nullptr;
  if (draft == 0) {
    if (!old || !old->is_one_of_shards()) return std::nullopt;
    if (owner.empty()) showcase_.check_writable(to.name);
    return Renaming{to.name, owner};
  }
  // A restore takes the place of a table with any number of shards.
  if (old && request.stake && !to.restored_to)
    old->check_place(request.stake->shard,
                     static_cast<std::uint32_t>(request.stake->daemons.size()));
  check_vacant(to, request);
  if (request.stake && to.restored_to && !owner.empty()) jobs_.expect(owner, to.lasting);
  return Renaming{to.name, owner, draft, to.replace, 0, to.restored_to.has_value(), to.lasting};
}

Message Service::handle(const control::Publish& publish, const Request& request) {
  std::set<std::pair<std::string, control::Owner>> names;
  std::set<std::uint64_t> serials;
  for (const auto& [to, draft, from_file] : publish.drafts) {
    if (!names.emplace(to.name, to.restored_to).second ||
        to.restored_to.has_value() != publish.drafts.front().to.restored_to.has_value())
      fail(MVD_INVALID, "two of the drafts have the name '{}', or differ in kind", to.name);
    if (draft == 0) continue;
    const ObjectPtr object = drafts_.find(draft).object;
    if (object->name() != to.name || !serials.insert(draft).second)
      fail(MVD_INVALID, "the draft is not one for '{}'", to.name);
    if (from_file && !object->was_ever_saved()) object->mark_saved();  // which may take long
    // One that comes alone, from a save, must not pass for the table that has gone on since.
    if (object->is_one_of_shards() && !request.stake)
      object->set_lineage({object->lineage().table, true});
  }
  carry_out(request, [&] {
    std::vector<Renaming> renamings;
    for (const control::Publish::Named& named : publish.drafts) {
      if (auto renaming = plan_for(named, request)) renamings.push_back(std::move(*renaming));
    }
    for (const Renaming& each : renamings) {
      if (each.draft != 0) note_use(request, each.name);
    }
    return renamings;
  });
  return {};
}

Message Service::handle(const control::Remove& remove, const Request& request) {
  Message reply;
  carry_out(request, [&]() -> std::vector<Renaming> {
    try {
      const auto [object, job] = find_own_object(request, remove.name, remove.owner);
      if (!remove.any_shard) object->check_place(remove.shard, remove.shards);
      return {{remove.name, job ? job->id : "", 0, false}};
    } catch (const core::Error& error) {
      if (error.status() != MVD_NOT_FOUND || !request.stake) throw;
      reply.body["absent"] = true;
      return {};
    }
  });
  return reply;
}

Message Service::handle(const control::Unseal& unseal, const Request& request) {
  if (unseal.next == 0) fail(MVD_INVALID, "no table has the id 0");
  carry_out(request, [&]() -> std::vector<Renaming> {
    const auto [object, job] = find_own_object(request, unseal.name, unseal.owner);
    if (!object->is_one_of_shards() || object->lineage().table != unseal.table)
      fail(MVD_STALE, "table '{}' was replaced while it was being opened", unseal.name);
    return {{.name = unseal.name, .owner = job ? job->id : "", .unseals_as = unseal.next}};
  });
  return {};
}

Message Service::handle(const control::Staged& /*staged*/, const Request& /*request*/) {
  return {commits_.describe()};
}

Message Service::handle(const control::Begin& begin, const Request& /*request*/) {
  commits_.begin(begin);
  return {};
}

Message Service::handle(const control::Decide& decide, const Request& /*request*/) {
  Message reply;
  if (const std::optional<bool> verdict = commits_.decide(decide))
    reply.body["committed"] = *verdict;
  return reply;
}

Message Service::handle(const control::Resolve& resolve, const Request& /*request*/) {
  commits_.resolve(resolve.commit, resolve.committed);
  allocator_.collect();
  return {};
}

}  // namespace mvd::daemon
