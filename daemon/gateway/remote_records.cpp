// What the journal has of a remote client, and how a successor takes it up from that.
#include <algorithm>

#include "gateway/remote_client.h"
#include "recovery/records.h"

namespace mvd::daemon {

using core::Json;

namespace {

std::string remote_key(const std::string& job, std::uint64_t client) {
  return record::of_run(record::kRemote, job) + std::to_string(client) + ' ';
}

}  // namespace

// Null for what no successor has: a draft, or the instant of a follower's pin.
Json RemoteClient::how_to_reopen(const control::Request& request, const Json& lent) {
  if (const auto* const join = request.as<control::Join>()) {
    return {{"rank", join->rank},
            {"ranks", join->ranks},
            {"where", join->where},
            {"group", lent.at("group")}};
  }
  const auto* const open = request.as<control::Open>();
  const bool is_pinned = open != nullptr && open->pinned;
  if (!lent.contains("owner") || (is_pinned && lent.contains("followed"))) return {};
  Json how = {{"writable", open == nullptr || open->writable}, {"pinned", is_pinned}};
  for (const char* field : {"name", "owner", "serial", "followed"}) {
    if (lent.contains(field)) how[field] = lent.at(field);
  }
  return how;
}

// Its handles follow this key.
std::string RemoteClient::key_of(std::uint64_t client) const { return remote_key(job_, client); }

bool RemoteClient::is_awaited(Service& service, const std::string& job, std::uint64_t id) {
  const Json known = service.journal().find(remote_key(job, id));
  return !known.is_null() && known.at("daemon") != service.instance();
}

bool RemoteClient::is_any_awaited(Service& service, const std::string& job) {
  const Json known = service.journal().starting_with(record::of_run(record::kRemote, job));
  return std::any_of(known.begin(), known.end(), [&](const Json& each) {
    return each.value("daemon", service.instance()) != service.instance();
  });
}

void RemoteClient::record(std::uint64_t handle, Json how) {
  const std::string key = key_of(id_) + std::to_string(handle);
  if (service_.journal().find(key) != how) service_.journal().note(change_of(key, std::move(how)));
}

void RemoteClient::inherit(const RemoteClient& parent) {
  const std::lock_guard lock(parent.mutex_);
  for (const auto& [handle, thing] : parent.held_) {
    if (std::holds_alternative<std::shared_ptr<RemoteSeat>>(thing)) continue;
    held_.emplace(handle, thing);
    record(handle, service_.journal().find(parent.key_of(parent.id_) + std::to_string(handle)));
  }
}

std::optional<RemoteClient::Held> RemoteClient::open_again(const Json& how) {
  const control::Request request = how.contains("group")
                                       ? control::Request(control::Join{.rank = how.at("rank"),
                                                                        .ranks = how.at("ranks"),
                                                                        .where = how.at("where"),
                                                                        .group = how.at("group")})
                                       : control::Open{.name = how.at("name"),
                                                       .owner = how.at("owner").get<std::string>(),
                                                       .writable = how.at("writable"),
                                                       .pinned = how.at("pinned")};
  try {
    core::Message lent = answer(request);
    // A follower's handle goes from copy to copy.
    if (lent.body.contains("followed")
            ? how.contains("followed")
            : lent.body.value("serial", Json()) == how.value("serial", Json()))
      return take_over(request, lent);
  } catch (const core::Error& error) {
    if (error.status() != MVD_NOT_FOUND && error.status() != MVD_STALE) throw;
  }
  return std::nullopt;
}

// One whose object has gone is left out, and so is stale. So is the seat of a child's parent.
void RemoteClient::reopen(std::uint64_t of_client) {
  const Json handles = service_.journal().starting_with(key_of(of_client));
  for (const auto& [number, how] : handles.items()) {
    if (number.empty()) continue;
    const std::uint64_t handle = std::stoull(number);
    const std::optional<Held> thing = open_again(how);
    if (thing) held_.emplace(handle, *thing);
    record(handle, thing ? how : Json());
  }
}

void RemoteClient::forget() {
  Json change = change_of(key_of(id_), nullptr);
  const Json handles = service_.journal().starting_with(key_of(id_));
  for (const auto& [number, how] : handles.items()) change[key_of(id_) + number] = nullptr;
  service_.journal().note(change);
  service_.trails().forget(id_);
}

}  // namespace mvd::daemon
