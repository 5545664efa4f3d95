#include "io/checkpoint/tables.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/buffer.h"
#include "ops/functions/selection.h"
#include "store/record_format.h"

namespace mvd::core {
namespace {

// Records in memory of their own, plane after plane.
class RecordBuffer {
 public:
  RecordBuffer(const Schema& table, std::uint64_t room)
      : planes_(table.layout()), room_(room), bytes_(room * planes_.row_bytes()) {}

  [[nodiscard]] std::byte* data() const { return bytes_.data(); }

  // The first `rows` of each plane.
  [[nodiscard]] Payload payload(std::uint64_t rows) const {
    Payload all;
    std::byte* start = data();
    for (std::size_t plane = 0; plane < planes_.count();
         start += room_ * planes_.row_bytes(plane++))
      all.emplace_back(start, rows * planes_.row_bytes(plane));
    return all;
  }
  [[nodiscard]] Payload keyed_payload(std::span<std::uint64_t> keys) const {
    Payload all = payload(keys.size());
    all.insert(all.begin(), std::as_writable_bytes(keys));
    return all;
  }

  // For moving them to the shards of a table, or from them.
  [[nodiscard]] ShardedTable::Dealing dealing(Op op, const mvd_rows& rows) const {
    ShardedTable::Flow flow{1, op == Op::kReadRecords ? Part::kOutput : Part::kInput, {}};
    for (const std::span<std::byte> row : payload(1))
      flow.planes.push_back({row.data(), row.size()});
    return {{op, {}, {Part{}, Part{}, Part{}}}, rows, {flow}};
  }

  void move_record(std::uint64_t from, const RecordBuffer& other, std::uint64_t to) const {
    const Payload there = other.payload(1);
    auto plane = there.begin();
    for (const std::span<std::byte> row : payload(1))
      std::memmove(plane++->data() + to * row.size(), row.data() + from * row.size(), row.size());
  }

 private:
  RecordFormat planes_;
  std::uint64_t room_;
  Buffer<std::byte> bytes_;
};

std::uint64_t rows_in_frame(const Schema& table) {
  const std::uint64_t bytes = RecordFormat(table.layout()).row_bytes() + (table.is_keyed() ? 8 : 0);
  return std::clamp<std::uint64_t>(kFrameBytes / bytes, 1, table.spec().rows);
}

void write_dense_frames(FrameWriter& file, const Shard& table, const Caller& caller,
                        const Progress& wrote) {
  const Layout& layout = table.layout();
  const RecordFormat planes(layout);
  for (std::uint64_t begin = 0, end = 0; begin < layout.data_bytes; begin = end) {
    end = cut_after(layout, begin, layout.data_bytes, kFrameBytes / planes.count());
    file.write((end - begin) / element_bytes(table.spec().type), planes.bytes_between(begin, end),
               [&](std::byte* out) { copy_records(table, begin, end, out, caller); });
    wrote(static_cast<double>(end) / static_cast<double>(layout.data_bytes));
  }
}

void write_keyed_frames(FrameWriter& file, const Shard& table, const Caller& caller,
                        const Progress& wrote) {
  const KeyIndex& index = *table.index();
  const std::uint64_t most = rows_in_frame(table);
  const RecordBuffer records(table, most);
  std::vector<std::uint64_t> keys;
  double done = 0;
  const auto flush = [&] {
    if (!keys.empty()) file.write(keys.size(), records.keyed_payload(keys));
    done += static_cast<double>(keys.size());
    wrote(done / std::max({done, static_cast<double>(index.recent_count()), 1.0}));
    keys.clear();
  };
  // A key that has taken the row of one already saved is left out, or they might not all fit.
  std::vector<bool> saved_rows(index.capacity());
  index.for_each(caller, [&](std::uint64_t key) {
    const std::uint64_t row =
        copy_keyed_record(table, key, keys.size(), most, records.data(), caller);
    if (row == kAbsent || saved_rows[row]) return;
    saved_rows[row] = true;
    keys.push_back(key);
    if (keys.size() == most) flush();
  });
  flush();
}

void write_frame_of_keys(FrameWriter& file, const ShardedTable& table,
                         std::span<const std::uint64_t> keys, const RecordBuffer& records) {
  std::vector<std::byte> found(keys.size());
  ShardedTable::Dealing dealing =
      records.dealing(Op::kReadRecords, mvd_unsigned_ids64(keys.data(), keys.size()));
  dealing.flows.push_back({2, Part::kOutput, {RowArray{found.data(), 1}}});
  table.run(dealing);
  std::vector<std::uint64_t> kept;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (found[i] == std::byte{0}) continue;
    if (kept.size() < i) records.move_record(i, records, kept.size());
    kept.push_back(keys[i]);
  }
  if (!kept.empty()) file.write(kept.size(), records.keyed_payload(kept));
}

// `read` takes the frame with the values from one byte of the table to another.
void for_each_dense_frame(FrameReader& file, const Schema& table,
                          const std::function<void(std::uint64_t, std::uint64_t)>& read) {
  const std::uint64_t all = table.layout().data_bytes;
  const std::size_t size = element_bytes(table.spec().type);
  const RecordFormat planes(table.layout());
  std::uint64_t begin = 0;
  while (const std::uint64_t count = file.begin()) {
    if (count > (all - begin) / size || !planes.starts_a_record(begin + count * size))
      file.reject("a frame does not fit its table");
    read(begin, begin + count * size);
    begin += count * size;
  }
  if (begin < all) file.reject("a table lacks rows");
}

// `store` takes a frame's keys and records, and returns how many keys the table then has.
void for_each_keyed_frame(
    FrameReader& file, const Schema& table,
    const std::function<std::uint64_t(const mvd_rows&, const RecordBuffer&)>& store) {
  std::vector<std::uint64_t> keys;
  std::uint64_t known = 0;
  while (const std::uint64_t count = file.begin()) {
    if (count > table.spec().rows - known ||
        count * (8 + RecordFormat(table.layout()).row_bytes()) != file.bytes())
      file.reject("a frame does not fit its table");
    keys.resize(count);
    const RecordBuffer records(table, count);
    file.read(records.keyed_payload(keys));
    if (store(mvd_unsigned_ids64(keys.data(), count), records) != (known += count))
      file.reject("a table has a key twice");
  }
}

}  // namespace

void write_table_frames(FrameWriter& file, const Shard& table, const Caller& caller,
                        const Progress& wrote) {
  (table.is_keyed() ? write_keyed_frames : write_dense_frames)(file, table, caller, wrote);
  file.write_end();
}

void write_table_frames(FrameWriter& file, const ShardedTable& table,
                        std::span<const std::uint64_t> keys, const Progress& wrote) {
  const std::uint64_t rows = table.is_keyed() ? keys.size() : table.spec().rows;
  const std::uint64_t most = rows_in_frame(table);
  const RecordBuffer records(table, most);
  for (std::uint64_t first = 0; first < rows; first += most) {
    const std::uint64_t count = std::min(most, rows - first);
    if (table.is_keyed()) {
      write_frame_of_keys(file, table, keys.subspan(first, count), records);
    } else {
      table.run(records.dealing(Op::kReadRecords, mvd_range(first, count)));
      file.write(count * table.spec().cols, records.payload(count));
    }
    wrote(static_cast<double>(first + count) / static_cast<double>(rows));
  }
  file.write_end();
}

void read_table_frames(FrameReader& file, const Shard& table, const Caller& caller) {
  if (table.is_keyed()) {
    return for_each_keyed_frame(file, table,
                                [&](const mvd_rows& keys, const RecordBuffer& records) {
                                  store_records(table, keys, records.data(), caller);
                                  return table.index()->count(caller);
                                });
  }
  const RecordFormat planes(table.layout());
  for_each_dense_frame(file, table, [&](std::uint64_t begin, std::uint64_t end) {
    Payload places;
    for (std::size_t plane = 0; plane < planes.count(); ++plane) {
      const Extent piece = planes.between(plane, begin, end);
      places.emplace_back(table.stripes().data + piece.offset, piece.bytes);
    }
    file.read_unchecked(places);
  });
}

void read_table_frames(FrameReader& file, const ShardedTable& table) {
  if (table.is_keyed()) {
    return for_each_keyed_frame(file, table,
                                [&](const mvd_rows& keys, const RecordBuffer& records) {
                                  table.run(records.dealing(Op::kWriteRecords, keys));
                                  return table.count_keys();
                                });
  }
  const RecordFormat planes(table.layout());
  const std::uint64_t row_bytes = table.layout().row_bytes;
  const RecordBuffer unfinished(table, 1);  // a frame may end inside a wide row
  for_each_dense_frame(file, table, [&](std::uint64_t begin, std::uint64_t end) {
    const std::uint64_t first = begin / row_bytes;
    const std::uint64_t whole = end / row_bytes - first;
    const RecordBuffer records(table, whole + 1);
    unfinished.move_record(0, records, 0);
    Payload places = records.payload(0);
    for (std::size_t plane = 0; plane < places.size(); ++plane) {
      places[plane] = {places[plane].data() + planes.between(plane, first * row_bytes, begin).bytes,
                       planes.between(plane, begin, end).bytes};
    }
    file.read(places);
    table.run(records.dealing(Op::kWriteRecords, mvd_range(first, whole)));
    records.move_record(whole, unfinished, 0);
  });
}

}  // namespace mvd::core
