// How an object is to be created.
#pragma once

#include <mvd/mvd.h>
#include <mvd/optimizer.hpp>
#include <mvd/rows.hpp>

#include <cstdint>
#include <optional>

namespace mvd {

enum class Kind : mvd_kind {
  matrix = MVD_KIND_MATRIX,
  array = MVD_KIND_ARRAY,
  keyed = MVD_KIND_KEYED
};
enum class KeyType : mvd_key_type { integer = MVD_KEY_INTEGER, string = MVD_KEY_STRING };
enum class Locking : mvd_locking { locked = MVD_LOCKED, hogwild = MVD_HOGWILD };
enum class Lifetime : mvd_lifetime { daemon = MVD_LIFETIME_DAEMON, job = MVD_LIFETIME_JOB };
enum class Access : mvd_access {
  write = MVD_ACCESS_WRITE,
  read = MVD_ACCESS_READ,
  pinned = MVD_ACCESS_PINNED
};

/// Initial values: none, and so zeros, unless made by one of the functions.
struct Init {
  mvd_init form = MVD_INIT_CONSTANT;
  double a = 0;
  double b = 0;
  std::uint64_t seed = 0;
  std::uint32_t generator = 0;  ///< as in mvd_table_spec

  static Init constant(double value) { return {MVD_INIT_CONSTANT, value, 0, value == 0 ? 1U : 0U}; }
  static Init uniform(double low, double high, std::uint64_t seed = 0) {
    return {MVD_INIT_UNIFORM, low, high, seed};
  }
  static Init normal(double mean, double deviation, std::uint64_t seed = 0) {
    return {MVD_INIT_NORMAL, mean, deviation, seed};
  }
};

/// Which NUMA nodes hold a table: the daemon's choice unless made by one of the functions.
struct Placement {
  mvd_placement form = MVD_PLACEMENT_DEFAULT;
  std::uint32_t node = 0;

  static Placement interleaved() { return {MVD_PLACEMENT_INTERLEAVED, 0}; }
  static Placement on_node(std::uint32_t node) { return {MVD_PLACEMENT_NODE, node}; }
  static Placement partitioned() { return {MVD_PLACEMENT_PARTITIONED, 0}; }

  bool operator==(const Placement&) const = default;
};

enum class EvictBy : mvd_eviction { lru = MVD_EVICT_LRU, lfu = MVD_EVICT_LFU };

/// Lets a keyed table forget keys: those least used, once it has `max_keys` or no more room; and
/// those not used for `ttl` seconds. Zero sets no limit.
struct Evict {
  std::uint64_t max_keys = 0;
  EvictBy by = EvictBy::lru;
  double ttl = 0;
};

/// Written with designated initializers: {.rows = 1000, .cols = 64}, or for an array
/// {.kind = Kind::array, .rows = 1000}. For a keyed table, `rows` is how many keys fit; with
/// none, it grows.
struct TableSpec {
  Kind kind = Kind::matrix;
  std::uint64_t rows = 0;
  std::uint64_t cols = 0;
  Type type = Type::f32;
  Init init = {};
  Optimizer optimizer = {};
  Locking locking = Locking::locked;
  Lifetime lifetime = Lifetime::daemon;
  Placement placement = {};
  std::optional<Evict> evict = {};
  KeyType key_type = KeyType::integer;
  std::uint32_t admit_after = 0;  ///< a key gets its row at this write
};

/// How a sparse matrix, a batch or a loaded file gets its name.
struct PublishOptions {
  Lifetime lifetime = Lifetime::daemon;
  /// Takes the name from the object that has it, instead of failing with MVD_EXISTS.
  bool replace = false;
  /// An mvd::Transaction, with which the name waits for its commit.
  mvd_transaction* transaction = nullptr;
};

namespace detail {

inline mvd_publish_options to_c(const PublishOptions& options) {
  return {sizeof(mvd_publish_options), static_cast<mvd_lifetime>(options.lifetime),
          options.replace ? 1 : 0, options.transaction};
}

}  // namespace detail

}  // namespace mvd
