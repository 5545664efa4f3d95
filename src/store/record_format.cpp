#include "store/record_format.h"

#include <algorithm>
#include <cstring>

namespace mvd::core {

Extent RecordFormat::between(std::size_t plane, std::uint64_t begin, std::uint64_t end) const {
  if (plane < shaped()) return {plane * layout_.part_stride + begin, end - begin};
  const auto row_value_at = [&](std::uint64_t offset) {
    return (offset / layout_.row_bytes * layout_.values_per_row +
            offset % layout_.row_bytes / kChunkBytes) *
           sizeof(double);
  };
  return {layout_.row_value_offset(plane - shaped(), 0) + row_value_at(begin),
          row_value_at(end) - row_value_at(begin)};
}

std::uint64_t RecordFormat::bytes_between(std::uint64_t begin, std::uint64_t end) const {
  return shaped() * (end - begin) + (count() - shaped()) * between(shaped(), begin, end).bytes;
}

void copy_records(const Shard& table, std::uint64_t begin, std::uint64_t end, std::byte* out,
                  const Caller& caller) {
  const Layout& layout = table.layout();
  const RecordFormat planes(layout);
  if (planes.count() == 1) return table.get_bytes(begin, end - begin, out, caller);
  for (std::uint64_t at = begin, next = 0; at < end; at = next) {
    const Layout::Position place = layout.position_of(at);
    next =
        std::min(end, at + std::min<std::uint64_t>(layout.block_bytes - place.skipped, place.run));
    const auto copy_block = [&] {
      std::byte* to = out;
      for (std::size_t plane = 0; plane < planes.count(); ++plane) {
        const Extent all = planes.between(plane, begin, end);
        const Extent from = planes.between(plane, at, next);
        std::memcpy(to + (from.offset - all.offset), table.stripes().data + from.offset,
                    from.bytes);
        to += all.bytes;
      }
    };
    table.stripes().read_stably(stripe_of(place.block, table.stripes().mask), caller,
                                std::cref(copy_block));
  }
}

std::uint64_t copy_keyed_record(const Shard& table, std::uint64_t key, std::size_t at,
                                std::size_t room, std::byte* out, const Caller& caller) {
  const RecordFormat planes(table.layout());
  std::uint64_t row = kAbsent;
  const auto copy_record = [&] {
    row = table.index()->find(key);
    std::byte* to = out;
    for (std::size_t plane = 0; row != kAbsent && plane < planes.count(); ++plane) {
      const auto [offset, bytes] = planes.between(plane, 0, table.layout().row_bytes);
      std::memcpy(to + at * bytes, table.stripes().data + offset + row * bytes, bytes);
      to += room * bytes;
    }
  };
  table.stripes().read_stably(table.index()->stripe_of_key(key), caller, std::cref(copy_record));
  return row;
}

void store_records(const Shard& table, const mvd_rows& rows, const std::byte* records,
                   const Caller& caller) {
  const RecordFormat planes(table.layout());
  table.run({Verb::kSet, rows, table.spec().type, const_cast<std::byte*>(records),
             rows.count * table.spec().cols},
            caller);
  const std::uint64_t step = table.is_keyed() ? 1 : rows.count;
  for (std::size_t i = 0; i < rows.count && planes.count() > 1; i += step) {
    const std::uint64_t row = table.is_keyed() ? table.index()->find(id_at(rows, i)) : rows.first;
    const std::byte* from = records + rows.count * table.layout().row_bytes;
    for (std::size_t plane = 1; row != kAbsent && plane < planes.count(); ++plane) {
      const auto [offset, bytes] = planes.between(plane, 0, table.layout().row_bytes);
      std::memcpy(table.stripes().data + offset + row * bytes, from + i * bytes, step * bytes);
      from += rows.count * bytes;
    }
  }
}

}  // namespace mvd::core
