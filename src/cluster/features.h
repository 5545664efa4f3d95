// Pooled lookups and steps on many tables in one call.
#pragma once

#include <deque>
#include <span>
#include <string_view>
#include <vector>

#include "ops/joined_bags.h"
#include "table/table.h"

namespace mvd::core {

class Cluster;

// Checked bags of a table, with a row for each in `values`.
struct Feature {
  const Table* table;
  const Cluster* cluster;     // through which it is reached
  std::string_view identity;  // equal if the tables are one
  Bags bags;
  std::byte* values;
  Method method = {};  // for a step
};

// The threads take a table each, and tables that are elsewhere share one round trip. A follower's
// tables are read at one instant.
void pool_features(std::span<const Feature> features, const ThreadBudget& threads);

// A step in which each table takes one, for all its features. It refers to their memory.
class FeatureStep {
 public:
  // Only these rows are stepped. Throws if two features of a table differ in their method.
  FeatureStep(std::span<const Feature> features, const ThreadBudget& threads, Ownership rows = {});

  // One for each table, in the order of their first features.
  [[nodiscard]] std::span<const Feature> tables() const { return tables_; }

  // Throws for all that can be known to fail, whoever owns the rows, and changes nothing.
  void check() const;
  void run() const;

 private:
  void check_gradients() const;
  void check_tables() const;
  [[nodiscard]] bool has_one_cluster() const;
  void post_stale_checks(Exchange& exchange) const;

  const ThreadBudget& threads_;
  std::vector<Feature> tables_;
  std::deque<JoinedBags> joined_;
  std::vector<std::vector<std::uint64_t>> keys_;  // for each of `tables_`, of all owners
};

}  // namespace mvd::core
