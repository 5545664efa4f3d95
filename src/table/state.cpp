// Reading an optimizer's state. It serves inspection and not training, so it goes record by record.
#include <fmt/format.h>

#include <cstring>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "table/keyed.h"
#include "table/step.h"

namespace mvd::core {
namespace {

// The row value comes after the parts.
std::size_t find_part(const Schema& shard, std::string_view name) {
  const Optimizer* optimizer = shard.spec().optimizer();
  if (optimizer == nullptr)
    fail(MVD_INVALID, "table '{}' has no optimizer, and so no state", shard.name());
  std::vector<std::string_view> names(optimizer->parts.begin(),
                                      optimizer->parts.begin() + optimizer->part_count());
  if (optimizer->row_value != nullptr) names.emplace_back(optimizer->row_value);
  const auto found = std::ranges::find(names, name);
  if (found != names.end()) return found - names.begin();
  check_name("name of the state", name);
  if (names.empty()) names.emplace_back("none");
  fail(MVD_INVALID, "table '{}': {} has no state '{}'; it has {}", shard.name(), optimizer->name,
       name, fmt::join(names, ", "));
}

}  // namespace

StatePart checked_state(const Schema& shard, std::string_view name, std::uint64_t worker,
                        const Call& call) {
  const Layout& layout = shard.layout();
  const std::size_t part = find_part(shard, name);
  const bool per_row = part == layout.parts;
  const std::uint64_t rows = shard.check_rows(call.rows);
  if (per_row && call.type != MVD_F64) {
    fail(MVD_INVALID, "table '{}': the state '{}' is one f64 for each row, but the buffer holds {}",
         shard.name(), name, type_name(call.type));
  }
  shard.check_buffer(call, per_row ? MVD_F64 : shard.spec().type, rows,
                     per_row ? 1 : shard.spec().cols);
  shard.check_ids(call.rows);
  return {per_row ? Piece{layout.row_value_offset(worker, 0), sizeof(double)}
                  : Piece{layout.part_offset(worker, part), layout.row_bytes},
          per_row};
}

void get_state(const Shard& shard, std::string_view name, std::uint64_t worker, const Call& call,
               const Caller& caller) {
  const Layout& layout = shard.layout();
  const auto [piece, per_row] = checked_state(shard, name, worker, call);
  for (std::uint64_t i = 0, rows = shard.check_rows(call.rows); i < rows; ++i) {
    const std::uint64_t id = id_at(call.rows, i);
    std::byte* const out = call.values + i * piece.bytes;
    if (shard.index() != nullptr) {
      if (!read_record(shard, id, piece, out, caller)) std::memset(out, 0, piece.bytes);
      continue;
    }
    const std::uint64_t start =
        per_row ? layout.row_value_offset(worker, id) : piece.offset + id * piece.bytes;
    for (std::uint64_t at = 0, bytes = 0; at < piece.bytes; at += bytes) {
      bytes = std::min<std::uint64_t>(piece.bytes - at, per_row ? piece.bytes : layout.block_bytes);
      const std::uint64_t block = layout.position_of(id * layout.row_bytes + at).block;
      shard.stripes().read_contended(stripe_of(block, shard.stripes().mask), start + at, bytes,
                                     out + at, caller);
    }
  }
}

}  // namespace mvd::core
