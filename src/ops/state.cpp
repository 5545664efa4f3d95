// Reading and writing an optimizer's state. No training loop does, so it goes record by record.
#include <fmt/format.h>

#include <cmath>
#include <cstring>
#include <optional>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "ops/keyed.h"
#include "ops/step.h"
#include "store/initial_values.h"
#include "store/record_format.h"

namespace mvd::core {
namespace {

const Optimizer& optimizer_of(const Schema& shard) {
  if (shard.spec().optimizer() == nullptr)
    fail(MVD_INVALID, "table '{}' has no optimizer, and so no state", shard.name());
  return *shard.spec().optimizer();
}

// The row value comes after the parts.
std::size_t find_part(const Schema& shard, std::string_view name) {
  const Optimizer* const optimizer = &optimizer_of(shard);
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

// Refuses values from which the next step would compute a NaN.
void check_state_values(const Schema& shard, std::string_view name, bool is_per_row,
                        const Call& call) {
  const char* const squares = shard.spec().optimizer()->squares;
  const bool is_signed = !is_per_row && (squares == nullptr || name != squares);
  const std::uint64_t cols = is_per_row ? 1 : shard.spec().cols;
  visit_floating(call.type, [&]<class T>(T) {
    for (std::size_t at = 0; at < call.count; ++at) {
      const T value = reinterpret_cast<const T*>(call.values)[at];
      if (std::isfinite(value) && (is_signed || value >= 0)) continue;
      fail(MVD_INVALID, "table '{}': the state '{}' of row {} would be {}, but must be finite{}",
           shard.name(), name, shown_id(call.rows, id_at(call.rows, at / cols)), value,
           is_signed ? "" : " and not negative");
    }
  });
}

// Changes state as a step does: under each record's lock, and through the redo buffer.
class StateWriter {
 public:
  StateWriter(const Shard& shard, const Caller& caller)
      : shard_(shard), layout_(shard.layout()), planes_(layout_) {
    if (shard.stripes().words != nullptr) writer_.emplace(shard.stripes(), caller);
  }

  void set(const mvd_rows& rows, std::size_t plane, const std::byte* values, StatePart part) {
    const std::size_t row_bytes = part.piece.bytes;
    for_each_record(
        rows,
        [&](std::uint64_t begin, std::uint64_t end, std::uint64_t skipped) {
          const Extent piece = planes_.between(plane, begin, end);
          // Each chunk of a wide row has a copy of the row's value.
          const std::uint64_t at =
              part.is_per_row ? skipped / layout_.row_bytes * row_bytes : skipped;
          std::memcpy(target_of(piece, 0), values + at, piece.bytes);
          if (writer_) writer_->apply({&piece, 1});
        },
        [&](std::uint64_t key, std::uint64_t position) {
          fill_initial_row(shard_.spec(), key, writer_->redo());
          std::memcpy(writer_->redo() + redo_bytes(layout_.row_bytes),
                      values + position * row_bytes, row_bytes);
          insert_record(shard_, *writer_, key,
                        std::array{Extent{0, layout_.row_bytes}, part.piece});
        });
  }

  // The first so many parts of each worker's state.
  void clear(const mvd_rows& rows, std::size_t parts) {
    for_each_record(
        rows,
        [&](std::uint64_t begin, std::uint64_t end, std::uint64_t /*skipped*/) {
          for (std::uint64_t worker = 0; worker < layout_.states; ++worker) {
            std::array<Extent, Slot::kMostExtents> pieces{};
            for (std::size_t part = 0, used = 0; part < parts; ++part) {
              pieces[part] = planes_.between(planes_.of_state(worker, part), begin, end);
              std::memset(target_of(pieces[part], used), 0, pieces[part].bytes);
              used += redo_bytes(pieces[part].bytes);
            }
            if (writer_) writer_->apply({pieces.data(), parts});
          }
        },
        [](std::uint64_t /*key*/, std::uint64_t /*position*/) {});
  }

 private:
  // Where a piece's new bytes go, with `used` bytes of the redo buffer taken by those before it.
  [[nodiscard]] std::byte* target_of(Extent piece, std::size_t used) const {
    return writer_ ? writer_->redo() + used : shard_.stripes().data + piece.offset;
  }

  // Calls change(begin, end, skipped) under each record's lock: the bounds of its weights in the
  // table, and the bytes of weights before them in the call. A key that is not there gets
  // absent(key, position) instead.
  void for_each_record(const mvd_rows& rows, const auto& change, const auto& absent) {
    const std::uint64_t row_bytes = layout_.row_bytes;
    const std::uint64_t count = shard_.check_rows(rows);
    if (const KeyIndex* const index = shard_.index()) {
      for (std::uint64_t i = 0; i < count; ++i) {
        const std::uint64_t key = id_at(rows, i);
        writer_->lock(index->stripe_of_key(key));
        const std::uint64_t row = index->find(key);
        row != kAbsent ? change(row * row_bytes, (row + 1) * row_bytes, i * row_bytes)
                       : absent(key, i);
        writer_->unlock();
      }
      return;
    }
    const bool has_chunks = shard_.spec().kind == MVD_KIND_ARRAY || layout_.blocks_per_row > 1;
    const std::uint64_t record = has_chunks ? kChunkBytes : row_bytes;
    const std::uint64_t run = has_ids(rows) ? 1 : count;
    for (std::uint64_t i = 0; i < count; i += run) {
      const std::uint64_t first = id_at(rows, i) * row_bytes;
      for (std::uint64_t at = first, end = first + run * row_bytes, bytes = 0; at < end;
           at += bytes) {
        const Layout::Position place = layout_.position_of(at);
        bytes = std::min({end - at, record - place.skipped % record, place.run});
        if (writer_) writer_->lock(stripe_of(place.block, shard_.stripes().mask));
        change(at, at + bytes, i * row_bytes + (at - first));
        if (writer_) writer_->unlock();
      }
    }
  }

  const Shard& shard_;
  const Layout& layout_;
  const RecordFormat planes_;
  std::optional<Writer> writer_;
};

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
  if (call.verb != Verb::kGet) check_state_values(shard, name, per_row, call);
  return {per_row ? Extent{layout.row_value_offset(worker, 0), sizeof(double)}
                  : Extent{layout.part_offset(worker, part), layout.row_bytes},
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

void set_state(const Shard& shard, std::string_view name, std::uint64_t worker, const Call& call,
               const Caller& caller) {
  const StatePart part = checked_state(shard, name, worker, call);
  if (call.count == 0) return;
  if (shard.is_keyed()) check_room(shard, as_ids(call.rows), caller);
  shard.count(Verb::kSet, shard.check_rows(call.rows), caller);
  const std::size_t plane = RecordFormat(shard.layout()).of_state(worker, find_part(shard, name));
  StateWriter(shard, caller).set(call.rows, plane, call.values, part);
}

void check_reset(const Schema& shard, const mvd_rows& rows) {
  optimizer_of(shard);
  shard.check_rows(rows);
  shard.check_ids(rows);
}

void reset_state(const Shard& shard, const mvd_rows& rows, const Caller& caller) {
  check_reset(shard, rows);
  const std::size_t parts = shard.layout().parts + (shard.layout().values_per_row > 0 ? 1 : 0);
  if (parts == 0) return;
  std::vector<std::uint64_t> listed;
  const mvd_rows bounded =
      shard.is_keyed() ? bounded_keys(*shard.index(), rows, listed, caller) : rows;
  shard.count(Verb::kSet, shard.check_rows(bounded), caller);
  StateWriter(shard, caller).clear(bounded, parts);
}

void clear_backups(const Shard& shard, const mvd_rows& rows, const Caller& caller) {
  StateWriter(shard, caller).clear(rows, 1);
}

}  // namespace mvd::core
