#pragma once

#include <mvd/mvd.h>

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "shm/placement.h"
#include "store/codec.h"
#include "store/optimizer.h"

namespace mvd::core {

// A checked mvd_table_spec, with its defaults filled in.
struct Spec {
  mvd_kind kind;
  std::uint64_t rows;
  std::uint64_t cols;
  mvd_type type = MVD_F32;  // of what callers pass, and of the optimizer's state
  mvd_locking locking;
  mvd_lifetime lifetime;
  mvd_init init;
  double init_a;
  double init_b;
  std::uint64_t seed;
  Parameters parameters;
  std::uint64_t workers;
  Placement placement = {};  // as it was asked for
  mvd_type stored = type;    // what the values are kept as

  struct Eviction {
    mvd_eviction by = MVD_EVICT_NEVER;
    std::uint64_t max_keys = 0;  // of the whole table
    double ttl = 0;
    bool operator==(const Eviction&) const = default;
  } eviction = {};
  mvd_key_type key_type = MVD_KEY_INTEGER;
  std::uint32_t admit_after = 0;  // never 1

  // A table that grows is laid out for so many keys. Its daemon chooses that; until then, it is how
  // many the table is about to get.
  std::uint64_t most_keys = 0;
  // Shards have rows to spare, so a keyed table that is put together from them may need more than
  // it was created with. Then this is that number.
  std::uint64_t declared_rows = 0;

  // How normal initial values are drawn. A table from a checkpoint of version 1 keeps its way.
  enum class Generator : std::uint8_t { kVersion1 = 1, kVersion2 } generator = Generator::kVersion2;
  bool is_loaded = false;  // its initial values came with a file, so they bind no ensure

  // If this is one shard of a table, whose own rows are the `rows` above.
  struct Share {
    std::uint32_t shard = 0;
    std::uint32_t shards = 1;
    std::uint64_t table_rows = 0;
    std::uint64_t table_id = 0;
  } share = {};

  [[nodiscard]] std::uint64_t table_rows() const {
    return share.shards > 1 ? share.table_rows : rows;
  }
  [[nodiscard]] bool grows() const { return kind == MVD_KIND_KEYED && rows == 0; }
  [[nodiscard]] Codec codec() const { return {stored, cols}; }
  [[nodiscard]] bool is_narrow() const { return stored != type; }
  [[nodiscard]] bool evicts() const { return eviction.by != MVD_EVICT_NEVER; }
  [[nodiscard]] bool has_strings() const { return key_type == MVD_KEY_STRING; }
  [[nodiscard]] bool admits() const { return admit_after > 0; }
  // Null if the table has none.
  [[nodiscard]] const Optimizer* optimizer() const { return parameters.optimizer(); }
};

// Throws what is wrong with `given`, whose optimizer has been looked up.
Spec checked_spec(std::string_view table, const mvd_table_spec& given, const Optimizer* optimizer);

// The part of that check that is about init, init_a and init_b.
void check_initial_values(std::string_view table, const Spec& spec);

Spec::Generator checked_generator(std::int64_t number);

// Throws if the parameters clip by a row's norm where a row is one element.
void check_clipping(std::string_view table, mvd_kind kind, const Parameters& parameters);

// The way back. The result points into `parameters`.
mvd_table_spec public_spec(const Spec& spec, std::span<const mvd_parameter> parameters);

// Whether two specs describe the same table, initial values, placement and parameters aside.
bool same_table(const Spec& a, const Spec& b);

// The same, but `wanted` may have any number of rows from the declared ones on.
bool answers_to(Spec found, const Spec& wanted);

// Gives a whole keyed table of fixed size room for so many keys.
void make_room(Spec& table, std::uint64_t keys);

// Whether a table, or its shard's table, has at least so many rows; 0 means that it grows.
bool has_rows(const Spec& spec, std::uint64_t rows);
// Of a whole table. Throws if it has more rows already, or cannot have so many.
Spec resized(std::string_view table, Spec spec, std::uint64_t rows);

// Throws unless it is that shard of so many.
void check_share(std::string_view table, const Spec& spec, std::uint32_t shard,
                 std::uint32_t shards);

// "10 x 4 f32 matrix", "hogwild i64 array of 7, owned by its job".
std::string describe(const Spec& spec);

std::string_view kind_name(mvd_kind kind);

}  // namespace mvd::core
