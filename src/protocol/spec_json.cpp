#include "protocol/spec_json.h"

#include <map>
#include <vector>

#include "ops/optimizers/registry.h"
#include "store/sharding.h"

// In the global namespace, where argument-dependent lookup finds it for the C struct.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(mvd_table_spec, kind, rows, cols, type, locking, lifetime, init,
                                   init_a, init_b, seed, workers)

namespace mvd::core {

Json spec_to_json(const Spec& spec) {
  Json json = public_spec(table_spec(spec), {});
  if (const Spec::Share& share = spec.share; share.shards > 1)
    json["share"] = {{"shard", share.shard}, {"shards", share.shards}, {"table", share.table_id}};
  if (spec.placement != Placement())
    json["placement"] = {{"form", spec.placement.form}, {"node", spec.placement.node}};
  if (const auto& [by, max_keys, ttl] = spec.eviction; spec.evicts())
    json["evict"] = {{"by", by}, {"max_keys", max_keys}, {"ttl", ttl}};
  if (spec.has_strings()) json["key_type"] = spec.key_type;
  if (spec.admits()) json["admit_after"] = spec.admit_after;
  if (spec.grows()) json["most_keys"] = spec.most_keys;
  if (spec.declared_rows > 0) json["declared_rows"] = spec.declared_rows;
  if (spec.init == MVD_INIT_NORMAL) json["generator"] = spec.generator;
  if (spec.is_loaded) json["loaded"] = true;
  json["optimizer"] = spec.optimizer() != nullptr ? spec.optimizer()->name : "";
  json["parameters"] = Json::object();
  for (const auto& [name, value] : spec.parameters.list()) json["parameters"][name] = value;
  return json;
}

Spec spec_from_json(std::string_view table, const Json& json) {
  auto given = json.get<mvd_table_spec>();
  const auto optimizer = json.at("optimizer").get<std::string>();
  const auto named = json.at("parameters").get<std::map<std::string, double>>();
  std::vector<mvd_parameter> parameters;
  parameters.reserve(named.size());
  for (const auto& [name, value] : named) parameters.push_back({name.c_str(), value});
  given.optimizer = optimizer.c_str();
  given.parameters = parameters.data();
  given.parameter_count = parameters.size();
  if (const auto placement = json.find("placement"); placement != json.end()) {
    given.placement = placement->at("form");
    given.node = placement->at("node");
  }
  if (const auto evict = json.find("evict"); evict != json.end()) {
    given.evict = evict->at("by");
    given.max_keys = evict->at("max_keys");
    given.ttl = evict->at("ttl");
  }
  given.key_type = json.value("key_type", mvd_key_type{MVD_KEY_INTEGER});
  given.admit_after = json.value("admit_after", 0U);
  Spec spec = checked_spec(table, given);
  if (spec.grows()) spec.most_keys = json.at("most_keys");
  if (spec.init == MVD_INIT_NORMAL) spec.generator = checked_generator(json.value("generator", 1));
  if (spec.kind == MVD_KIND_KEYED)
    spec.declared_rows = std::min(spec.rows, json.value("declared_rows", std::uint64_t{0}));
  spec.is_loaded = json.value("loaded", false);
  const auto share = json.find("share");
  return share == json.end()
             ? spec
             : shard_spec(spec, share->at("shard"), share->at("shards"), share->at("table"));
}

}  // namespace mvd::core
