#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "commands/query.h"
#include "wire/attach.h"

namespace mvd::daemon {
namespace {

// In extended precision, so that the squares of large doubles do not overflow.
struct Totals {
  std::uint64_t rows = 0;
  long double sum = 0;
  long double squares = 0;
};

// Reads as any client does, so no row is torn; rows are not all from one instant.
template <class T>
Totals total(const core::Shard& shard, const core::Caller& caller) {
  const core::Spec& spec = shard.spec();
  const std::uint64_t step = std::max<std::uint64_t>(1, (64 << 10) / spec.cols);
  std::vector<T> values;
  std::vector<std::uint64_t> keys;
  const core::KeyIndex* index = shard.index();
  if (index != nullptr) index->for_each(caller, [&](std::uint64_t key) { keys.push_back(key); });
  Totals totals{.rows = index != nullptr ? keys.size() : spec.rows};
  for (std::uint64_t first = 0; first < totals.rows; first += step) {
    const std::uint64_t rows = std::min(step, totals.rows - first);
    values.resize(rows * spec.cols);
    shard.run({core::Verb::kGet,
               index != nullptr ? mvd_unsigned_ids64(&keys[first], rows) : mvd_range(first, rows),
               spec.type, reinterpret_cast<std::byte*>(values.data()), values.size()},
              caller);
    for (const T value : values) {
      totals.sum += value;
      totals.squares += static_cast<long double>(value) * value;
    }
  }
  return totals;
}

Report table_facts(const QueryOptions& options) {
  core::Json entry = find_table(options);
  const core::WaitLimit limit{.seconds = core::default_timeout()};
  core::Enrolment enrolment = core::enrol(core::resolve_address(options.socket).path,
                                          {{"job", "mvd-stat"}, {"worker", false}}, limit);
  const core::Control control(std::move(enrolment.control));
  const std::string name = entry.at("name");
  const core::Message reply = ask_daemon(
      options, {{"op", "open"}, {"name", name}, {"job", entry.at("job")}, {"writable", false}});
  const auto shard = core::attach_table(name, reply, false);
  const core::Spec& spec = shard->spec();
  const Totals totals = core::visit_type(spec.type, [&]<class T>(T) {
    return total<T>(*shard, {core::kNobody, &control, limit});
  });

  entry["spec"] = reply.body.at("spec");  // the table may have been made anew since it was listed
  entry["bytes"] = shard->layout().segment_bytes;
  Report facts = table_report(entry);
  if (spec.kind == MVD_KEYED) facts["keys"] = totals.rows;
  facts["nnz"] = totals.rows * spec.cols;
  facts["sum"] = static_cast<double>(totals.sum);
  facts["norm"] = static_cast<double>(std::sqrt(totals.squares));
  facts["repairs"] = shard->stripes().repairs->load();
  return facts;
}

Report daemon_facts(const QueryOptions& options) {
  const core::Json body = ask_daemon(options, {{"op", "report"}}).body;
  Report facts;
  for (const char* field : {"socket", "pid", "version", "backing", "memory_used", "memory_retired",
                            "memory_budget", "workers"}) {
    facts[field] = body.at(field);
  }
  facts["tables"] = body.at("tables").size();
  return facts;
}

std::string readable(const std::string& field, const Report& value) {
  if (value.is_null()) return "-";
  if (value.is_string()) return value.get<std::string>();
  if (value.is_array()) return std::to_string(value.size());
  if (value.is_number_float()) return fmt::format("{:.10g}", value.get<double>());
  if (field == "bytes" || field.starts_with("memory_")) return core::exact_size(value);
  return value.dump();
}

}  // namespace

int show(const QueryOptions& options) {
  const Report facts = options.name ? table_facts(options) : daemon_facts(options);
  if (options.json) {
    fmt::print("{}\n", facts.dump(2));
    return 0;
  }
  for (const auto& fact : facts.items()) {
    fmt::print("{:<16}{}\n", fact.key(), readable(fact.key(), fact.value()));
  }
  return 0;
}

}  // namespace mvd::daemon
