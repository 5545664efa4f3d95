#include "checkpoint/tables.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/buffer.h"
#include "functions/selection.h"

namespace mvd::core {
namespace {

// The table's arrays, in the order that a frame has them: the values, each part of each worker's
// state, and each worker's row values. Places in them go by the offset of a record's values.
class Planes {
 public:
  explicit Planes(const Shard& table) : layout_(table.layout()), data_(table.stripes().data) {}

  [[nodiscard]] std::size_t count() const {
    return shaped() + (layout_.values_per_row > 0 ? layout_.states : 0);
  }

  [[nodiscard]] std::span<std::byte> between(std::size_t plane, std::uint64_t begin,
                                             std::uint64_t end) const {
    if (plane < shaped()) return {data_ + plane * layout_.part_stride + begin, end - begin};
    std::byte* const values = data_ + layout_.row_value_offset(plane - shaped(), 0);
    return {values + row_value_at(begin), values + row_value_at(end)};
  }

  [[nodiscard]] Payload between(std::uint64_t begin, std::uint64_t end) const {
    Payload all;
    for (std::size_t plane = 0; plane < count(); ++plane) all.push_back(between(plane, begin, end));
    return all;
  }

  [[nodiscard]] bool starts_a_record(std::uint64_t offset) const {
    const std::uint64_t within = offset % layout_.row_bytes;
    return layout_.blocks_per_row > 1 ? within % kChunkBytes == 0 : within == 0;
  }

 private:
  [[nodiscard]] std::size_t shaped() const { return 1 + layout_.states * layout_.parts; }
  [[nodiscard]] std::uint64_t row_value_at(std::uint64_t offset) const {
    return (offset / layout_.row_bytes * layout_.values_per_row +
            offset % layout_.row_bytes / kChunkBytes) *
           sizeof(double);
  }

  const Layout& layout_;
  std::byte* const data_;
};

// A frame's payload in memory of its own, in the sizes of `shape`.
class FrameCopy {
 public:
  const Payload& shaped_as(Payload shape) {
    bytes_.resize(bytes_in(shape) + shape.size() * 64);
    std::byte* next = bytes_.data();
    for (std::span<std::byte>& part : shape)
      part = {std::exchange(next, next + redo_bytes(part.size())), part.size()};
    return payload_ = std::move(shape);
  }

 private:
  Buffer<std::byte> bytes_;
  Payload payload_;
};

// The payload for the values from `begin` to `end`, with no record torn.
void copy_records(const Shard& table, std::uint64_t begin, std::uint64_t end, std::byte* out,
                  const Caller& caller) {
  const Layout& layout = table.layout();
  const Planes planes(table);
  if (planes.count() == 1) return table.get_bytes(begin, end - begin, out, caller);
  const Payload stored = planes.between(begin, end);
  for (std::uint64_t at = begin, next = 0; at < end; at = next) {
    const Layout::Position place = layout.position_of(at);
    next = at + std::min<std::uint64_t>(layout.block_bytes, place.run);
    const auto copy_block = [&] {
      std::byte* to = out;
      for (std::size_t plane = 0; plane < stored.size(); to += stored[plane++].size()) {
        const std::span<std::byte> from = planes.between(plane, at, next);
        std::ranges::copy(from, to + (from.data() - stored[plane].data()));
      }
    };
    table.stripes().read_stably(stripe_of(place.block, table.stripes().mask), caller,
                                std::cref(copy_block));
  }
}

void write_dense_frames(FrameWriter& file, const Shard& table, const Caller& caller,
                        const Progress& wrote) {
  const Layout& layout = table.layout();
  const Planes planes(table);
  for (std::uint64_t begin = 0, end = 0; begin < layout.data_bytes; begin = end) {
    end = cut_after(layout, begin, layout.data_bytes, kFrameBytes / planes.count());
    file.write((end - begin) / element_bytes(table.spec().type),
               bytes_in(planes.between(begin, end)),
               [&](std::byte* out) { copy_records(table, begin, end, out, caller); });
    wrote(static_cast<double>(end) / static_cast<double>(layout.data_bytes));
  }
}

void write_keyed_frames(FrameWriter& file, const Shard& table, const Caller& caller,
                        const Progress& wrote) {
  const KeyIndex& index = *table.index();
  const std::uint64_t row_bytes = table.layout().row_bytes;
  const Planes planes(table);
  const Payload one_row = planes.between(0, row_bytes);
  const std::uint64_t most =
      std::clamp<std::uint64_t>(kFrameBytes / (bytes_in(one_row) + 8), 1, index.capacity());
  FrameCopy copy;
  const Payload& room = copy.shaped_as(planes.between(0, most * row_bytes));
  std::vector<std::uint64_t> keys;
  double done = 0;
  const auto flush = [&] {
    Payload frame = {std::as_writable_bytes(std::span(keys))};
    for (std::size_t plane = 0; plane < room.size(); ++plane)
      frame.push_back(room[plane].first(keys.size() * one_row[plane].size()));
    if (!keys.empty()) file.write(keys.size(), frame);
    done += static_cast<double>(keys.size());
    wrote(done / std::max({done, static_cast<double>(index.recent_count()), 1.0}));
    keys.clear();
  };
  // A key that has taken the row of one already saved is left out, or they might not all fit.
  std::vector<bool> saved_rows(index.capacity());
  index.for_each(caller, [&](std::uint64_t key) {
    std::uint64_t row = kAbsent;
    const auto copy_record = [&] {
      row = index.find(key);
      for (std::size_t plane = 0; row != kAbsent && plane < room.size(); ++plane) {
        const std::size_t bytes = one_row[plane].size();
        std::memcpy(room[plane].data() + keys.size() * bytes, one_row[plane].data() + row * bytes,
                    bytes);
      }
    };
    table.stripes().read_stably(index.stripe_of_key(key), caller, std::cref(copy_record));
    if (row == kAbsent || saved_rows[row]) return;
    saved_rows[row] = true;
    keys.push_back(key);
    if (keys.size() == most) flush();
  });
  flush();
}

void read_dense_frames(FrameReader& file, const Shard& table) {
  const std::uint64_t all = table.layout().data_bytes;
  const std::size_t size = element_bytes(table.spec().type);
  const Planes planes(table);
  std::uint64_t begin = 0;
  while (const std::uint64_t count = file.begin()) {
    if (count > (all - begin) / size || !planes.starts_a_record(begin + count * size))
      file.reject("a frame does not fit its table");
    file.read_unchecked(planes.between(begin, begin + count * size));
    begin += count * size;
  }
  if (begin < all) file.reject("a table lacks rows");
}

void read_keyed_frames(FrameReader& file, const Shard& table, const Caller& caller) {
  const KeyIndex& index = *table.index();
  const std::uint64_t row_bytes = table.layout().row_bytes;
  const Planes planes(table);
  const Payload one_row = planes.between(0, row_bytes);
  FrameCopy copy;
  std::vector<std::uint64_t> keys;
  std::uint64_t known = 0;
  while (const std::uint64_t count = file.begin()) {
    if (count > index.capacity() - known || count * (8 + bytes_in(one_row)) != file.bytes())
      file.reject("a frame does not fit its table");
    keys.resize(count);
    const Payload& records = copy.shaped_as(planes.between(0, count * row_bytes));
    Payload frame = records;
    frame.insert(frame.begin(), std::as_writable_bytes(std::span(keys)));
    file.read(frame);
    table.run({Verb::kSet, mvd_unsigned_ids64(keys.data(), count), table.spec().type,
               records[0].data(), count * table.spec().cols},
              caller);
    if (index.count(caller) != (known += count)) file.reject("a table has a key twice");
    for (std::size_t i = 0; i < count && records.size() > 1; ++i) {
      const std::uint64_t row = index.find(keys[i]);
      for (std::size_t plane = 1; plane < records.size(); ++plane) {
        const std::size_t bytes = one_row[plane].size();
        std::memcpy(one_row[plane].data() + row * bytes, records[plane].data() + i * bytes, bytes);
      }
    }
  }
}

}  // namespace

void write_table_frames(FrameWriter& file, const Shard& table, const Caller& caller,
                        const Progress& wrote) {
  (table.index() != nullptr ? write_keyed_frames : write_dense_frames)(file, table, caller, wrote);
  file.write_end();
}

void read_table_frames(FrameReader& file, const Shard& table, const Caller& caller) {
  table.index() != nullptr ? read_keyed_frames(file, table, caller)
                           : read_dense_frames(file, table);
}

}  // namespace mvd::core
