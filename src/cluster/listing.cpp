#include "cluster/listing.h"

#include "store/sharding.h"

namespace mvd::core {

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
