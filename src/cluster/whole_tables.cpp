#include "cluster/whole_tables.h"

#include "base/error.h"
#include "ops/optimizers/registry.h"
#include "ops/repeats.h"
#include "table/fill.h"

namespace mvd::core {
namespace {

void check_distinct(const std::string& table, const mvd_rows& keys) {
  if (keys.count > kMaxStepIds)
    fail(MVD_LIMIT, "table '{}': {} keys are past the limit of {}", table, keys.count, kMaxStepIds);
  if (!has_ids(keys)) return;
  const Repeats repeats = find_repeats(ids_of(keys));
  for (std::size_t at = 0; repeats.distinct.size() < keys.count; ++at) {
    if (repeats.next[at] == Repeats::kEnd) continue;
    fail(MVD_INVALID, "table '{}': the key {} is at position {} and again at {}", table,
         shown_id(keys, id_at(keys, at)), at, repeats.next[at]);
  }
}

}  // namespace

void publish_values(const DaemonLink& link, const std::string& name, mvd_table_spec given,
                    const Call& values, const mvd_publish_options& options) {
  Publication publication(link, name, options);
  given.lifetime = options.lifetime;
  Spec spec = checked_spec(name, given);
  const Schema schema(name, spec);
  if (!schema.is_keyed() && values.rows.form != MVD_ROWS_ALL)
    fail(MVD_INVALID, "table '{}' is not keyed, so the values must be for all of its rows", name);
  schema.check(values);
  if (schema.is_keyed()) check_distinct(name, values.rows);
  if (spec.grows()) spec.most_keys = values.rows.count;
  const Table& table = publication.draft_table(spec);
  set_new_rows(table, values.rows, values.values);
  if (table.is_keyed()) finish_keys(table, values.rows.count, signs_of(values.rows));
  publication.commit();
}

void convert_table(const DaemonLink& link, control::Open source, mvd_type type,
                   const std::string& name, const mvd_publish_options& options) {
  check_table_type(type);
  Publication publication(link, name, options);
  source.pinned = true;
  const TablePtr from = open_table(link.cluster, source);
  const Spec& old = from->spec();
  if (!is_floating(old.type) || !is_floating(mvd_value_type(type))) {
    fail(MVD_INVALID, "table '{}' cannot be converted from {} to {}; i32 and i64 stay as they are",
         from->name(), type_name(old.stored), type_name(type));
  }
  const std::vector<mvd_parameter> parameters = old.parameters.list();
  mvd_table_spec given = public_spec(old, parameters);
  given.type = type;
  given.lifetime = options.lifetime;
  if (type == MVD_I8) {
    given.optimizer = nullptr;
    given.parameter_count = given.workers = 0;
  }
  Spec spec = checked_spec(name, given);
  spec.is_loaded = old.is_loaded;
  if (spec.grows()) spec.most_keys = from->run(op::CountKeys());
  copy_converted(*from, publication.draft_table(spec));
  publication.commit();
}

}  // namespace mvd::core
