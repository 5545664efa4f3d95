#include "cluster/listing.h"

#include <numeric>

#include "cluster/commit.h"
#include "store/sharding.h"

namespace mvd::core {
namespace {

constexpr const char* kMissing = "missing_shards";

void add_count(Json& sum, const Json& more) {
  sum = sum.is_null() || more.is_null()
            ? Json()
            : Json(sum.get<std::uint64_t>() + more.get<std::uint64_t>());
}

Json share_of(const Json& object) {
  return object.value(Json::json_pointer("/spec/share"), Json());
}

// `whole` is the first entry that was met with the name.
void count_shard(Json& whole, const Json& object, std::size_t place, std::size_t daemons) {
  const Json first = share_of(whole);
  if (first.is_null() || first.at("shards") != daemons) return;
  if (!whole.contains(kMissing)) {
    std::vector<std::size_t> all(daemons);
    std::iota(all.begin(), all.end(), 0);
    whole[kMissing] = all;
  }
  const Json share = share_of(object);
  if (share.at("shard") == place && share.at("table") == first.at("table"))
    std::erase(whole[kMissing].get_ref<Json::array_t&>(), Json(place));
}

Json add_up_reports(const Cluster& cluster, const control::Request& request,
                    const WaitLimit& limit) {
  const std::size_t daemons = cluster.peers().size();
  Json total = cluster.home().ask(request, limit).body;
  std::map<std::pair<std::string, std::string>, std::size_t> places;
  Json& objects = total.at("objects");
  for (std::size_t i = 0; i < objects.size(); ++i) {
    places[{objects[i].at("job"), objects[i].at("name")}] = i;
    count_shard(objects[i], objects[i], 0, daemons);
  }
  for (std::size_t daemon = 1; daemon < daemons; ++daemon) {
    const Peer& peer = cluster.peers()[daemon];
    const Json report = peer.ask(request, limit).body;
    for (const char* field : {"memory_used", "memory_retired", "memory_budget"})
      add_count(total.at(field), report.at(field));
    for (Json version : report.value("old_versions", Json::array())) {
      version["daemon"] = peer.name;
      total["old_versions"].push_back(std::move(version));
    }
    for (const Json& object : report.at("objects")) {
      if (share_of(object).is_null()) continue;
      const auto [place, is_orphan] =
          places.try_emplace({object.at("job"), object.at("name")}, objects.size());
      if (is_orphan) objects.push_back(object);
      Json& sum = objects[place->second];
      count_shard(sum, object, daemon, daemons);
      if (is_orphan) continue;
      add_count(sum.at("bytes"), object.at("bytes"));
      if (!sum.contains("activity")) continue;
      for (const auto& count : object.at("activity").items())
        add_count(sum["activity"][count.key()], count.value());
    }
  }
  for (Json& object : objects) {
    if (object.contains(kMissing) && object.at(kMissing).empty()) object.erase(kMissing);
  }
  return total;
}

}  // namespace

// The daemons answer one after another, so a commit may come between them.
Json report_of_all(const Cluster& cluster, const control::Request& request,
                   const WaitLimit& limit) {
  constexpr int kMostTries = 16;
  Json before;
  for (int tries = 1;; ++tries) {
    Json report = add_up_reports(cluster, request, limit);
    Json broken = Json::array();
    for (const Json& object : report.at("objects")) {
      if (object.contains(kMissing)) broken.push_back({share_of(object), object.at(kMissing)});
    }
    if (broken.empty() || tries == kMostTries) return report;
    if (!settle(cluster) && broken == before) return report;
    before = std::move(broken);
  }
}

nlohmann::ordered_json object_report(const Json& entry) {
  using Report = nlohmann::ordered_json;
  const auto name = entry.at("name").get<std::string>();
  Report report = {{"name", name}};
  for (const char* field : {"kind", "type", "rows", "cols", "locking", "optimizer"})
    report[field] = {};
  if (entry.contains("spec")) {
    const Spec spec = spec_from_json(name, entry.at("spec"));
    report.update({{"kind", kind_name(spec.kind)},
                   {"type", type_name(spec.stored)},
                   {"rows", table_spec(spec).rows},
                   {"cols", spec.cols},
                   {"locking", spec.locking == MVD_HOGWILD ? "hogwild" : "locked"}});
    if (spec.grows()) report["rows"] = nullptr;
    if (spec.has_strings()) report["key_type"] = "str";
    if (spec.admits()) report["admit_after"] = spec.admit_after;
    if (spec.evicts()) report["evict"] = spec.eviction.by == MVD_EVICT_LFU ? "lfu" : "lru";
    if (spec.eviction.max_keys > 0) report["max_keys"] = spec.eviction.max_keys;
    if (spec.eviction.ttl > 0) report["ttl"] = spec.eviction.ttl;
    if (spec.share.shards > 1) report["shards"] = spec.share.shards;
    if (entry.contains(kMissing)) report[kMissing] = entry.at(kMissing);
    if (spec.optimizer() != nullptr) report["optimizer"] = spec.optimizer()->name;
  } else {
    report.update(Report(entry.at("facts")));
  }
  const auto job = entry.at("job").get<std::string>();
  report["bytes"] = entry.at("bytes").get<std::uint64_t>();
  report["job"] = job.empty() ? Report() : Report(job);
  return report;
}

}  // namespace mvd::core
