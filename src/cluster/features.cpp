#include "cluster/features.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/threads.h"
#include "cluster/hold.h"
#include "cluster/seats.h"
#include "transport/exchange.h"

namespace mvd::core {
namespace {

// Runs make(feature) on each one's table, and finishes the exchange. Writes must have their seats.
template <class Make>
void run_each(Exchange& exchange, std::span<const Feature> features, const ThreadBudget& threads,
              const Make& make) {
  // Measured: a narrow row, and starting on a table, take about as long as so many bytes.
  constexpr std::uint64_t kLeastRowBytes = 256;
  constexpr std::uint64_t kTableBytes = 64 << 10;
  std::vector<const Feature*> here;
  here.reserve(features.size());
  std::uint64_t bytes = 0;
  try {
    for (const Feature& feature : features) {
      if (!feature.table->mapped()) {
        feature.table->post_admitted(exchange, make(feature), nullptr);
        continue;
      }
      here.push_back(&feature);
      bytes += kTableBytes +
               feature.bags.ids.count * std::max(feature.table->layout().row_bytes, kLeastRowBytes);
    }
    exchange.end_call();  // so that the daemons work meanwhile
    const auto run_one = [&](std::size_t at) {
      here[at]->table->post_admitted(exchange, make(*here[at]), nullptr);
    };
    run_parts(here.size(), threads.for_bytes(bytes), std::cref(run_one));
  } catch (const std::exception&) {
    exchange.note_failure();  // so that it waits for what has been sent
  }
  exchange.finish();
}

// For each table, the positions of its features.
std::vector<std::vector<std::size_t>> by_table(std::span<const Feature> features) {
  std::map<std::string_view, std::size_t> places;
  std::vector<std::vector<std::size_t>> all;
  for (std::size_t at = 0; at < features.size(); ++at) {
    const auto [place, is_new] = places.try_emplace(features[at].identity, all.size());
    std::vector<std::size_t>& same = is_new ? all.emplace_back() : all[place->second];
    same.push_back(at);
    if (features[at].method == features[same[0]].method) continue;
    fail(MVD_INVALID, "table '{}': features {} and {} would step it with different options",
         features[at].table->name(), same[0], at);
  }
  return all;
}

// A table is stepped through its first handle. Another with its identity may be of one that it has
// replaced, which only a remote table's daemon knows.
void check_handles(std::span<const Feature> features, std::span<const std::size_t> same) {
  for (const std::size_t at : same) {
    const Table& table = *features[at].table;
    table.check_current();
    if (&table != features[same[0]].table && table.run(op::IsOutdated()) != 0)
      fail(MVD_STALE, "table '{}' is stale: it was removed or replaced", table.name());
  }
}

const std::byte* end_of(const Feature& feature) {
  const Spec& spec = feature.table->spec();
  return feature.values + feature.bags.extent(spec.cols) * element_bytes(spec.type);
}

void pool_each(std::span<const Feature> features, const ThreadBudget& threads) {
  Exchange exchange(features[0].table->limit());
  run_each(exchange, features, threads, [](const Feature& feature) {
    return op::Pool{feature.bags, feature.values};
  });
}

// Those of the features whose tables the cluster follows.
void pool_pinned(std::span<const Feature> features, const Cluster& cluster,
                 const ThreadBudget& threads) {
  std::vector<Feature> own(features.begin(), features.end());
  std::erase_if(own, [&](const Feature& feature) {
    return feature.cluster != &cluster || !feature.table->is_followed();
  });
  std::vector<TablePtr> pins(own.size());
  open_together(
      cluster,
      [&](const std::string& hold) {
        for (std::size_t at = 0; at < own.size(); ++at) pins[at] = own[at].table->pin(hold);
      },
      [&] { return std::ranges::any_of(pins, &Table::is_outdated); });
  for (std::size_t at = 0; at < own.size(); ++at) own[at].table = pins[at].get();
  pool_each(own, threads);
}

}  // namespace

void pool_features(std::span<const Feature> features, const ThreadBudget& threads) {
  if (features.empty()) return;
  std::map<const Cluster*, std::uint64_t> shown;
  for (const Feature& feature : features) {
    if (feature.table->is_followed() && features.size() > 1 && !shown.contains(feature.cluster))
      shown[feature.cluster] = feature.cluster->shown();
  }
  pool_each(features, threads);
  for (const auto& [cluster, instant] : shown) {
    if (cluster->shown() != instant) pool_pinned(features, *cluster, threads);
  }
}

FeatureStep::FeatureStep(std::span<const Feature> features, const ThreadBudget& threads,
                         Ownership rows)
    : threads_(threads) {
  tables_.reserve(features.size());
  for (const std::vector<std::size_t>& same : by_table(features)) {
    check_handles(features, same);
    Feature& whole = tables_.emplace_back(features[same[0]]);
    std::vector<std::uint64_t>& keys = keys_.emplace_back();
    for (const std::size_t at : same) {
      const Ids& ids = features[at].bags.ids;
      for (std::size_t i = 0; whole.table->is_keyed() && i < ids.count; ++i) keys.push_back(ids[i]);
    }
    if (whole.table->spec().admits()) {  // the step counts as one write of each
      std::ranges::sort(keys);
      keys.erase(std::unique(keys.begin(), keys.end()), keys.end());
    }
    if (same.size() == 1 && rows.owners == 1) continue;
    JoinedBags& joined = joined_.emplace_back(whole.table->spec());
    for (const std::size_t at : same) joined.append(features[at].bags, features[at].values, rows);
    whole.bags = joined.bags();
    whole.values = joined.gradients();
  }
}

// Features that lie side by side in a matrix share one pass over it.
void FeatureStep::check_gradients() const {
  std::vector<const Feature*> checked;
  for (const Feature& feature : tables_) {
    if (feature.method.check_finite && feature.bags.ids.count > 0) checked.push_back(&feature);
  }
  std::ranges::sort(checked, {}, &Feature::values);
  for (std::size_t first = 0, next = 0; first < checked.size(); first = next) {
    const mvd_type type = checked[first]->table->spec().type;
    const std::byte* const begin = checked[first]->values;
    const std::byte* end = end_of(*checked[next++]);
    for (; next < checked.size() && checked[next]->values < end &&
           checked[next]->table->spec().type == type;
         ++next)
      end = std::max(end, end_of(*checked[next]));
    const double bound = bound_of_squares(type, begin, (end - begin) / element_bytes(type),
                                          threads_.for_bytes(end - begin));
    for (const Feature* feature : std::span(checked).subspan(first, next - first))
      check_step(*feature->table, feature->bags, feature->values, feature->method, bound);
  }
}

bool FeatureStep::has_one_cluster() const {
  return std::ranges::count(tables_, tables_[0].cluster, &Feature::cluster) == std::ssize(tables_);
}

// Any operation fails on a stale table. A table alone finds that out by its step.
void FeatureStep::post_stale_checks(Exchange& exchange) const {
  if (tables_.size() == 1) return;
  try {
    for (const Feature& feature : tables_) {
      if (!feature.table->mapped()) feature.table->post(exchange, op::IsOutdated(), nullptr);
    }
  } catch (const std::exception&) {
    exchange.note_failure();
  }
}

void FeatureStep::check_tables() const {
  Exchange exchange(tables_[0].table->limit());
  if (!has_one_cluster()) post_stale_checks(exchange);
  try {
    for (std::size_t at = 0; at < tables_.size(); ++at) {
      if (keys_[at].empty()) continue;
      tables_[at].table->post(exchange, op::CheckRoom{listed(tables_[at].table->spec(), keys_[at])},
                              nullptr);
    }
  } catch (const std::exception&) {
    exchange.note_failure();
  }
  exchange.finish();
}

void FeatureStep::check() const {
  if (tables_.empty()) return;
  check_gradients();
  check_tables();
}

// Each daemon of a cluster has a shard of every table, so it can refuse the step by itself, and the
// checks need no round trip of their own.
void FeatureStep::run() const {
  if (tables_.empty()) return;
  Exchange exchange(tables_[0].table->limit());
  exchange.link_requests();
  if (has_one_cluster()) post_stale_checks(exchange);
  if (exchange.has_failed()) return exchange.finish();
  std::vector<const Table*> gated;
  gated.reserve(tables_.size());
  for (const Feature& feature : tables_)
    std::ranges::copy(feature.table->gated(), std::back_inserter(gated));
  const std::unique_ptr<WholeCall> seats = take_seats(gated, exchange);
  run_each(exchange, tables_, threads_, [](const Feature& feature) {
    return op::PoolStep{feature.bags, feature.values, feature.method};
  });
}

}  // namespace mvd::core
