#include "io/checkpoint/tables.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/buffer.h"
#include "ops/functions/selection.h"
#include "ops/keyed.h"

namespace mvd::core {
namespace {

// In the count of a frame that has the counts of keys that wait.
constexpr std::uint64_t kWaitingFrame = std::uint64_t{1} << 63;

// The run as one operation takes it: whole rows, or a part of one. They have no memory yet.
Records records_of(const Layout& layout, Run run) {
  const std::uint64_t row = run.begin / layout.row_bytes;
  const std::uint64_t start = row * layout.row_bytes;
  if (run.bytes() < layout.row_bytes)
    return {mvd_range(row, 1), {run.begin - start, run.end - start}, {}};
  return {mvd_range(row, run.bytes() / layout.row_bytes), {0, layout.row_bytes}, {}};
}

// Where the frame that starts at `begin` ends.
std::uint64_t end_of_frame(const Layout& layout, std::uint64_t begin) {
  const std::uint64_t most = kFrameBytes / RecordFormat(layout).count();
  if (layout.blocks_per_row == 1) return cut_after(layout, begin, layout.data_bytes, most);
  if (layout.row_bytes <= most)
    return std::min(begin + most / layout.row_bytes * layout.row_bytes, layout.data_bytes);
  return cut_after(layout, begin, (begin / layout.row_bytes + 1) * layout.row_bytes, most);
}

void write_dense_frames(FrameWriter& file, const Table& table, const Progress& wrote) {
  const Layout& layout = table.layout();
  for (Run run{0, 0}; run.end < layout.data_bytes;) {
    run = {run.end, end_of_frame(layout, run.end)};
    const std::uint64_t bytes = RecordFormat(layout).bytes_of(run);
    file.write(run.bytes() / element_bytes(table.spec().type), bytes, [&](std::byte* out) {
      Records records = records_of(layout, run);
      records.bytes = {out, bytes};
      table.run(op::MoveRecords{Verb::kGet, records});
    });
    wrote(static_cast<double>(run.end) / static_cast<double>(layout.data_bytes));
  }
}

// Of those keys that the table has.
void write_keyed_frame(FrameWriter& file, const Table& table, std::span<const std::uint64_t> keys,
                       Buffer<std::byte>& records) {
  const RecordFormat format(table.layout());
  std::vector<std::uint8_t> found(keys.size());
  records.resize(keys.size() * format.row_bytes());
  table.run(op::MoveRecords{
      Verb::kGet,
      {listed(table.spec(), keys), {0, table.layout().row_bytes}, records, found.data()}});
  const auto count = static_cast<std::size_t>(std::ranges::count(found, 1));
  if (count == 0) return;
  PackedKeys packed;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (found[i] != 0) pack_key(table.spec(), keys[i], packed);
  }
  file.write(count, packed.size() + count * format.row_bytes(), [&](std::byte* out) {
    out = std::ranges::copy(packed, out).out;
    const auto copy_found = [&](const std::byte* from, std::size_t bytes) {
      for (auto first = found.begin(); (first = std::find(first, found.end(), 1)) != found.end();) {
        const auto end = std::find(first, found.end(), 0);
        out = std::copy_n(from + (first - found.begin()) * bytes, (end - first) * bytes, out);
        first = end;
      }
      return from + keys.size() * bytes;
    };
    const std::byte* next = records.data();
    for (std::size_t plane = 0; plane < format.count(); ++plane)
      next = copy_found(next, format.row_bytes(plane));
  });
}

void write_keyed_frames(FrameWriter& file, const Table& table, std::span<const std::uint64_t> keys,
                        const Progress& wrote) {
  const std::uint64_t record_bytes = sizeof keys[0] + RecordFormat(table.layout()).row_bytes();
  const auto bytes_of = [&](std::uint64_t key) {
    return record_bytes + (table.spec().has_strings() ? string_key(key).text.size() : 0);
  };
  Buffer<std::byte> records;
  for (std::uint64_t first = 0, end = 0; first < keys.size(); first = end) {
    for (std::uint64_t bytes = bytes_of(keys[end++]);
         end < keys.size() && (bytes += bytes_of(keys[end])) <= kFrameBytes;)
      ++end;
    write_keyed_frame(file, table, keys.subspan(first, end - first), records);
    wrote(static_cast<double>(end) / static_cast<double>(keys.size()));
  }
  for (std::uint64_t group = 0; table.spec().admits() && group < kWaitingGroups; ++group) {
    std::vector<std::uint64_t> counts = table.waiting(group);
    if (!counts.empty())
      file.write(kWaitingFrame | counts.size(), {std::as_writable_bytes(std::span(counts))});
  }
}

// A frame may begin and end inside wide rows, whose parts are then sent apart from the whole ones.
void send_dense_frame(FrameReader& file, const Table& table, Run run) {
  const Layout& layout = table.layout();
  const RecordFormat format(layout);
  const std::uint64_t first_edge = std::min(
      run.end, run.begin + (layout.row_bytes - run.begin % layout.row_bytes) % layout.row_bytes);
  const std::uint64_t last_edge = std::max(first_edge, run.end - run.end % layout.row_bytes);
  const std::array<Run, 3> parts = {
      {{run.begin, first_edge}, {first_edge, last_edge}, {last_edge, run.end}}};

  const Buffer<std::byte> memory(format.bytes_of(run));
  const auto start_of = [&](Run part) {
    return memory.data() + format.bytes_of({run.begin, part.begin});
  };
  Payload places;
  std::array next = {start_of(parts[0]), start_of(parts[1]), start_of(parts[2])};
  for (std::size_t plane = 0; plane < format.count(); ++plane) {
    for (std::size_t i = 0; i < parts.size(); ++i)
      next[i] += places.emplace_back(next[i], format.bytes_of(plane, parts[i])).size();
  }
  file.read(places);
  for (const Run part : parts) {
    if (part.bytes() == 0) continue;
    Records records = records_of(layout, part);
    records.bytes = {start_of(part), format.bytes_of(part)};
    table.run(op::MoveRecords{Verb::kSet, records});
  }
}

void read_dense_frames(FrameReader& file, const Table& table) {
  const std::uint64_t all = table.layout().data_bytes;
  const std::size_t size = element_bytes(table.spec().type);
  const RecordFormat format(table.layout());
  Run run{0, 0};
  while (const std::uint64_t count = file.begin()) {
    if (count > (all - run.end) / size || !format.starts_a_record(run.end + count * size))
      file.reject("a frame does not fit its table");
    run = {run.end, run.end + count * size};
    if (format.bytes_of(run) != file.bytes())
      file.reject("a frame's size does not go with its count");
    Payload places;
    for (std::size_t plane = 0; plane < format.count(); ++plane)
      places.push_back(table.memory_to_fill(plane, run));
    places[0].empty() ? send_dense_frame(file, table, run) : file.read_unchecked(places);
  }
  if (run.end < all) file.reject("a table lacks rows");
}

void read_waiting_frame(FrameReader& file, const Table& table, std::uint64_t count) {
  if (!table.spec().admits() || count > kMaxKeys || count * sizeof(std::uint64_t) != file.bytes())
    file.reject("a frame does not fit its table");
  Buffer<std::uint64_t> counts(count);
  file.read({std::as_writable_bytes(std::span(counts))});
  table.run(op::MoveWaiting{Verb::kSet, counts});
}

KeyList read_keyed_frame(FrameReader& file, const Table& table, Buffer<std::byte>& records) {
  PackedKeys packed(file.bytes() - records.size());
  file.read({packed, records});
  try {
    return {table.spec(), std::move(packed)};
  } catch (const Error& error) {
    file.reject(error.what());
  }
}

// Returns the signs of its keys, if they are taken as unsigned.
std::uint64_t read_keyed_frames(FrameReader& file, const Table& table) {
  const Spec& spec = table.spec();
  const std::uint64_t record_bytes = RecordFormat(table.layout()).row_bytes();
  Buffer<std::byte> records;
  const std::uint64_t most = spec.grows() ? kMaxKeys : spec.rows;
  std::uint64_t known = 0;
  std::uint64_t signs = 0;
  while (const std::uint64_t count = file.begin()) {
    if (count >= kWaitingFrame) {
      read_waiting_frame(file, table, count - kWaitingFrame);
      continue;
    }
    if (count > most - known || count > file.bytes() / record_bytes)
      file.reject("a frame does not fit its table");
    records.resize(count * record_bytes);
    const KeyList keys = read_keyed_frame(file, table, records);
    if (keys.size() != count) file.reject("a frame does not fit its table");
    const mvd_rows rows = listed(spec, keys.ids());
    table.run(op::MoveRecords{Verb::kSet, {rows, {0, table.layout().row_bytes}, records}});
    signs |= signs_of(rows);
    known += count;
    // On other shards than it had, a table that evicts may be at its bound sooner.
    if (!spec.evicts() && table.run(op::CountKeys()) != known)
      file.reject("a table has a key twice");
  }
  return signs;
}

}  // namespace

void write_table_frames(FrameWriter& file, const Table& table, const KeyList& keys,
                        const Progress& wrote) {
  table.is_keyed() ? write_keyed_frames(file, table, keys.ids(), wrote)
                   : write_dense_frames(file, table, wrote);
  file.write_end();
}

void read_table_frames(FrameReader& file, const Table& table,
                       const std::optional<KeyHistory>& history) {
  if (!table.is_keyed()) return read_dense_frames(file, table);
  const std::uint64_t signs = read_keyed_frames(file, table);
  table.add_history(history.value_or(KeyHistory{.signs = signs}));
}

}  // namespace mvd::core
