#include "store/spec.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"

namespace mvd::core {
namespace {

void check_choice(std::string_view table, std::string_view field, int value, int last) {
  if (value < 0 || value > last) {
    fail(MVD_INVALID, "table '{}': {} {} is unknown; it goes from 0 to {}", table, field, value,
         last);
  }
}

void check_shape(std::string_view table, const Spec& spec) {
  if (spec.kind == MVD_KIND_ARRAY && spec.cols != 1) {
    fail(MVD_INVALID, "table '{}': an array has its length in rows and 1 column, not {}", table,
         spec.cols);
  }
  if ((spec.rows == 0 && !spec.grows()) || spec.cols == 0) {
    fail(MVD_INVALID, "table '{}': it needs at least one row and one column, not {} x {}", table,
         spec.rows, spec.cols);
  }
  if (spec.rows > kMaxTableBytes / element_bytes(spec.type) / spec.cols) {
    fail(MVD_LIMIT, "table '{}': {} x {} elements of {} bytes overflow the limit of {} per table",
         table, spec.rows, spec.cols, element_bytes(spec.type), rounded_size(kMaxTableBytes));
  }
}

void check_placement(std::string_view table, const Spec& spec) {
  const auto [form, node] = spec.placement;
  check_choice(table, "placement", form, MVD_PLACEMENT_PARTITIONED);
  if (form != MVD_PLACEMENT_NODE && node != 0) {
    fail(MVD_INVALID, "table '{}': node {} is given, but the placement is not MVD_PLACEMENT_NODE",
         table, node);
  }
  if (form == MVD_PLACEMENT_PARTITIONED && spec.kind == MVD_KIND_KEYED) {
    fail(MVD_INVALID, "table '{}': a keyed table has no ranges of rows to partition", table);
  }
}

void check_keyed(std::string_view table, const Spec& spec) {
  if (spec.locking == MVD_HOGWILD) {
    fail(MVD_INVALID, "table '{}': a keyed table cannot be hogwild, since its index needs locks",
         table);
  }
  if (spec.rows > kMaxKeys) {
    fail(MVD_LIMIT, "table '{}': room for {} keys is past the limit of {}", table, spec.rows,
         kMaxKeys);
  }
}

void check_eviction(std::string_view table, const Spec& spec) {
  constexpr double kLongestTtl = 1e9;  // 31 years, which nanoseconds can count
  const auto [by, max_keys, ttl] = spec.eviction;
  check_choice(table, "evict", by, MVD_EVICT_LFU);
  if (!spec.evicts() && (max_keys != 0 || ttl != 0))
    fail(MVD_INVALID, "table '{}': max_keys and ttl are for eviction, and evict is not set", table);
  if (spec.evicts() && spec.kind != MVD_KIND_KEYED)
    fail(MVD_INVALID, "table '{}': only a keyed table can evict", table);
  if (!(ttl >= 0 && ttl <= kLongestTtl))
    fail(MVD_INVALID, "table '{}': the ttl {} is not from 0 to {} seconds", table, ttl,
         kLongestTtl);
  if (max_keys > kMaxKeys)
    fail(MVD_LIMIT, "table '{}': max_keys {} is past the limit of {}", table, max_keys, kMaxKeys);
  if (spec.rows > 0 && max_keys > spec.rows) {
    fail(MVD_INVALID, "table '{}': max_keys is {}, but it has room for {}; give it no rows", table,
         max_keys, spec.rows);
  }
}

void check_keys(std::string_view table, const Spec& spec) {
  check_choice(table, "key_type", spec.key_type, MVD_KEY_STRING);
  if (spec.kind != MVD_KIND_KEYED && (spec.has_strings() || spec.admits())) {
    fail(MVD_INVALID, "table '{}': only a keyed table can have {}", table,
         spec.has_strings() ? "string keys" : "admit_after");
  }
  if (spec.admit_after > kMaxAdmitAfter) {
    fail(MVD_LIMIT, "table '{}': admit_after {} is past the limit of {}", table, spec.admit_after,
         kMaxAdmitAfter);
  }
}

void check_optimizer(std::string_view table, const Spec& spec, const Optimizer& optimizer) {
  if (!is_floating(spec.type)) {
    fail(MVD_INVALID, "table '{}': the optimizer {} needs f32 or f64, not {}", table,
         optimizer.name, type_name(spec.type));
  }
  if (spec.workers > kMaxRanks) {
    fail(MVD_LIMIT, "table '{}': state for {} workers is past the limit of {}", table, spec.workers,
         kMaxRanks);
  }
  const std::uint64_t copies =
      1 + std::max<std::uint64_t>(spec.workers, 1) * optimizer.part_count();
  const std::uint64_t row_values =
      optimizer.row_value != nullptr ? std::max<std::uint64_t>(spec.workers, 1) : 0;
  const std::uint64_t row_bytes = spec.cols * element_bytes(spec.type);
  if (spec.rows > kMaxTableBytes / (row_bytes * copies + row_values * sizeof(double))) {
    fail(MVD_LIMIT, "table '{}': with its optimizer's state it is past the limit of {} per table",
         table, rounded_size(kMaxTableBytes));
  }
}

void check_whole_rows(std::string_view table, const Spec& spec, std::string_view needed_by) {
  if (spec.cols > kMaxRecordBytes / element_bytes(spec.type)) {
    fail(MVD_LIMIT, "table '{}': {} columns are past the limit of {} for {}", table, spec.cols,
         kMaxRecordBytes / element_bytes(spec.type), needed_by);
  }
}

void check_narrow(std::string_view table, const Spec& spec) {
  if (spec.kind == MVD_KIND_ARRAY) {
    fail(MVD_INVALID, "table '{}': an array has no rows to store as {}; use a matrix of one row",
         table, type_name(spec.stored));
  }
  if (!spec.codec().has_scales()) return;
  check_whole_rows(table, spec, "i8");
  if (spec.optimizer() != nullptr) {
    fail(MVD_INVALID,
         "table '{}': i8 is for serving, and takes no optimizer; train in f32, bf16 or f16, and "
         "convert the table",
         table);
  }
}

// An exclusive upper bound may be one past the largest integer.
template <class T>
void check_value(std::string_view table, const Spec& spec, double value, bool exclusive = false) {
  bool fits = std::abs(value) <= static_cast<double>(std::numeric_limits<T>::max());
  if constexpr (std::is_integral_v<T>) {
    const double end = -static_cast<double>(std::numeric_limits<T>::min());
    fits = value == std::trunc(value) && value >= -end && (exclusive ? value <= end : value < end);
  }
  if (const auto single = static_cast<float>(value); fits && spec.is_narrow())
    fits = !spec.codec().find_misfit(&single, 1);
  if (!fits) {
    fail(MVD_INVALID, "table '{}': the initial value {} is not a finite {}", table, value,
         type_name(spec.stored));
  }
}

template <class T>
void check_init(std::string_view table, const Spec& spec) {
  if (spec.init == MVD_INIT_NORMAL && std::is_integral_v<T>) {
    fail(MVD_INVALID, "table '{}': normal initial values need f32 or f64, not {}", table,
         type_name(spec.type));
  }
  check_value<T>(table, spec, spec.init_a);
  check_value<T>(table, spec, spec.init_b, true);
  if (spec.init == MVD_INIT_NORMAL && spec.init_b < 0) {
    fail(MVD_INVALID, "table '{}': the standard deviation {} is negative", table, spec.init_b);
  }
  using Bound = std::conditional_t<std::is_integral_v<T>, double, T>;
  if (spec.init == MVD_INIT_UNIFORM &&
      static_cast<Bound>(spec.init_a) >= static_cast<Bound>(spec.init_b)) {
    fail(MVD_INVALID, "table '{}': the uniform range [{}, {}) is empty", table, spec.init_a,
         spec.init_b);
  }
}

}  // namespace

void check_initial_values(std::string_view table, const Spec& spec) {
  visit_type(spec.type, [&]<class T>(T) { check_init<T>(table, spec); });
}

Spec::Generator checked_generator(std::int64_t number) {
  if (number != 1 && number != 2) fail(MVD_INVALID, "the generator {} is unknown", number);
  return static_cast<Spec::Generator>(number);
}

Spec checked_spec(std::string_view table, const mvd_table_spec& given, const Optimizer* optimizer) {
  Spec spec = {given.kind,
               given.rows,
               given.cols,
               mvd_value_type(given.type),
               given.locking,
               given.lifetime,
               given.init,
               given.init_a,
               given.init_b,
               given.seed,
               Parameters(optimizer),
               given.workers,
               {given.placement, given.node},
               given.type};
  check_choice(table, "kind", spec.kind, MVD_KIND_KEYED);
  if (std::ranges::count(kTableTypes, spec.stored) == 0)
    fail(MVD_INVALID, "table '{}': type {} is unknown, or no table's", table, spec.stored);
  check_choice(table, "locking", spec.locking, MVD_HOGWILD);
  check_choice(table, "lifetime", spec.lifetime, MVD_LIFETIME_JOB);
  check_choice(table, "init", spec.init, MVD_INIT_NORMAL);
  spec.eviction = {given.evict, given.max_keys, given.ttl};
  spec.key_type = given.key_type;
  spec.admit_after = given.admit_after > 1 ? given.admit_after : 0;
  if (given.generator != 0) spec.generator = checked_generator(given.generator);
  if (spec.kind == MVD_KIND_ARRAY && spec.cols == 0) spec.cols = 1;
  check_shape(table, spec);
  check_placement(table, spec);
  check_eviction(table, spec);
  check_keys(table, spec);
  check_initial_values(table, spec);
  if (spec.is_narrow()) check_narrow(table, spec);
  if (spec.kind == MVD_KIND_KEYED) {
    check_keyed(table, spec);
    check_whole_rows(table, spec, "a keyed table");
  }
  if (optimizer != nullptr) {
    check_optimizer(table, spec, *optimizer);
    if (optimizer->needs_mean_square) check_whole_rows(table, spec, optimizer->name);
  } else if (spec.workers > 0) {
    fail(MVD_INVALID, "table '{}': there is state for workers, but no optimizer", table);
  }
  spec.parameters.assign(table, spec.type, given.parameters, given.parameter_count);
  if (spec.optimizer() != nullptr) check_clipping(table, spec.kind, spec.parameters);
  return spec;
}

void check_clipping(std::string_view table, mvd_kind kind, const Parameters& parameters) {
  if (kind == MVD_KIND_ARRAY && parameters["clip_norm"] > 0) {
    fail(MVD_INVALID,
         "table '{}': clip_norm limits each row, and an array has none; use clip_value", table);
  }
}

mvd_table_spec public_spec(const Spec& spec, std::span<const mvd_parameter> parameters) {
  return {sizeof(mvd_table_spec),
          spec.kind,
          spec.rows,
          spec.cols,
          spec.stored,
          spec.locking,
          spec.lifetime,
          spec.init,
          spec.init_a,
          spec.init_b,
          spec.seed,
          spec.optimizer() != nullptr ? spec.optimizer()->name : nullptr,
          parameters.data(),
          parameters.size(),
          spec.workers,
          spec.placement.form,
          spec.placement.node,
          spec.eviction.max_keys,
          spec.eviction.ttl,
          spec.eviction.by,
          spec.init == MVD_INIT_NORMAL ? static_cast<std::uint32_t>(spec.generator) : 0,
          spec.key_type,
          spec.admit_after};
}

bool same_table(const Spec& a, const Spec& b) {
  return a.kind == b.kind && a.rows == b.rows && a.cols == b.cols && a.stored == b.stored &&
         a.locking == b.locking && a.lifetime == b.lifetime &&
         a.parameters.optimizer() == b.parameters.optimizer() && a.workers == b.workers &&
         a.eviction == b.eviction && a.key_type == b.key_type && a.admit_after == b.admit_after &&
         a.share.shard == b.share.shard && a.share.shards == b.share.shards &&
         a.share.table_rows == b.share.table_rows;
}

bool answers_to(Spec found, const Spec& wanted) {
  if (const std::uint64_t rows = wanted.table_rows();
      found.declared_rows > 0 && rows >= found.declared_rows && rows <= found.table_rows()) {
    found.rows = wanted.rows;
    found.share.table_rows = wanted.share.table_rows;
  }
  return same_table(found, wanted);
}

void make_room(Spec& table, std::uint64_t keys) {
  if (keys > table.rows && table.declared_rows == 0) table.declared_rows = table.rows;
  table.rows = std::max(table.rows, std::min(keys, kMaxKeys));
}

bool has_rows(const Spec& spec, std::uint64_t rows) {
  if (spec.eviction.max_keys > 0 && rows > 0) return spec.eviction.max_keys >= rows;
  return spec.grows() || (rows > 0 && spec.table_rows() >= rows);
}

Spec resized(std::string_view table, Spec spec, std::uint64_t rows) {
  if (std::uint64_t& bound = spec.eviction.max_keys; bound > 0 && rows > 0) {
    if (rows < bound)
      fail(MVD_INVALID, "table '{}' has max_keys {}, and cannot shrink to {}", table, bound, rows);
    bound = rows;
    rows = spec.grows() ? 0 : std::max(rows, spec.rows);
  }
  if (spec.grows() && rows > 0) fail(MVD_INVALID, "table '{}' grows by itself", table);
  if (const std::uint64_t declared = std::exchange(spec.declared_rows, 0);
      declared > 0 && rows >= declared)
    rows = std::max(rows, spec.rows);
  if (rows < spec.rows && (rows > 0 || spec.kind != MVD_KIND_KEYED))
    fail(MVD_INVALID, "table '{}' has {} rows, and cannot shrink to {}", table, spec.rows, rows);
  spec.rows = rows;
  check_shape(table, spec);
  if (spec.kind == MVD_KIND_KEYED) check_keyed(table, spec);
  if (spec.optimizer() != nullptr) check_optimizer(table, spec, *spec.optimizer());
  return spec;
}

void check_share(std::string_view table, const Spec& spec, std::uint32_t shard,
                 std::uint32_t shards) {
  if (spec.share.shard != shard || spec.share.shards != shards) {
    fail(MVD_MISMATCH,
         "daemon {} of the {} in the address holds, of table '{}', shard {} of {}; use the address "
         "list that the table was created with",
         shard + 1, shards, table, spec.share.shard + 1, spec.share.shards);
  }
}

std::string describe(const Spec& spec) {
  const std::uint64_t rows = spec.table_rows();
  std::string text = spec.locking == MVD_HOGWILD ? "hogwild " : "";
  text += spec.grows() ? fmt::format("growing {} keyed table of {} columns", type_name(spec.stored),
                                     spec.cols)
          : spec.kind == MVD_KIND_ARRAY
              ? fmt::format("{} array of {}", type_name(spec.stored), rows)
              : fmt::format("{} x {} {} {}", rows, spec.cols, type_name(spec.stored),
                            spec.kind == MVD_KIND_KEYED ? "keyed table" : "matrix");
  if (spec.optimizer() != nullptr) text += fmt::format(" with {}", spec.optimizer()->name);
  if (spec.workers > 0) text += fmt::format(" for {} workers", spec.workers);
  if (spec.has_strings()) text += ", string keys";
  if (spec.admits()) text += fmt::format(", admit_after {}", spec.admit_after);
  if (spec.evicts()) text += spec.eviction.by == MVD_EVICT_LFU ? ", lfu" : ", lru";
  if (spec.eviction.max_keys > 0) text += fmt::format(" of {} keys", spec.eviction.max_keys);
  if (spec.eviction.ttl > 0) text += fmt::format(", ttl {} s", spec.eviction.ttl);
  if (spec.share.shards > 1)
    text += fmt::format(", shard {} of {}", spec.share.shard + 1, spec.share.shards);
  return text + (spec.lifetime == MVD_LIFETIME_JOB ? ", owned by its job" : "");
}

std::string_view kind_name(mvd_kind kind) {
  return kind == MVD_KIND_ARRAY ? "array" : kind == MVD_KIND_KEYED ? "keyed" : "matrix";
}

}  // namespace mvd::core
