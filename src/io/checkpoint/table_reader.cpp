#include "io/checkpoint/table_reader.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <vector>

#include "io/checkpoint/table_frames.h"
#include "transport/exchange.h"

namespace mvd::core {
namespace {

constexpr const char* kMisfit = "a frame does not fit its table";

template <class T>
Buffer<T> read_list(FrameReader& file, std::uint64_t count) {
  count &= ~kFrameKinds;
  if (count > file.bytes() / sizeof(T)) file.reject(kMisfit);
  Buffer<T> list(count);
  file.read({std::as_writable_bytes(std::span(list))});
  return list;
}

// A run may begin and end inside wide rows, whose parts are then sent apart from the whole ones.
void send_runs(FrameReader& file, const Table& table, std::span<const Run> runs) {
  const Layout& layout = table.layout();
  const RecordFormat format(layout);
  const Buffer<std::byte> memory(file.bytes());
  std::vector<std::pair<Run, std::byte*>> parts;
  std::byte* next = memory.data();
  for (const auto [begin, end] : runs) {
    const std::uint64_t first_edge =
        std::min(end, begin + (layout.row_bytes - begin % layout.row_bytes) % layout.row_bytes);
    const std::uint64_t last_edge = std::max(first_edge, end - end % layout.row_bytes);
    for (const Run part : {Run{begin, first_edge}, {first_edge, last_edge}, {last_edge, end}}) {
      if (part.bytes() > 0)
        parts.emplace_back(part, std::exchange(next, next + format.bytes_of(part)));
    }
  }
  Payload places;
  for (std::size_t plane = 0; plane < format.count(); ++plane) {
    for (auto& [part, end] : parts)
      end += places.emplace_back(end, format.bytes_of(plane, part)).size();
  }
  file.read(places);
  Exchange exchange(table.limit());
  try {
    for (const auto& [part, end] : parts) {
      const Records records = records_of(layout, part, {end - format.bytes_of(part), end});
      table.post(exchange, op::MoveRecords{Verb::kSet, records}, nullptr);
    }
  } catch (const std::exception&) {
    exchange.note_failure();  // so that it waits for what has been sent
  }
  exchange.finish();
}

// The frame that has been begun has `count` elements, which go to those places.
void read_runs(FrameReader& file, const Table& table, std::span<const StoredRun> stored,
               std::uint64_t count) {
  const std::size_t size = element_bytes(table.spec().type);
  const std::uint64_t all = table.layout().data_bytes / size;
  const RecordFormat format(table.layout());
  std::vector<Run> runs;
  std::uint64_t bytes = 0;
  for (const StoredRun each : stored) {
    if (each.first >= all || each.count - 1 >= std::min(all - each.first, count))
      file.reject(kMisfit);
    const Run run = runs.emplace_back(Run{each.first * size, (each.first + each.count) * size});
    if (!format.starts_a_record(run.begin) || !format.starts_a_record(run.end) ||
        (bytes += format.bytes_of(run)) > file.bytes())
      file.reject(kMisfit);
    count -= each.count;
  }
  if (runs.empty() || count > 0 || bytes != file.bytes())
    file.reject("a frame's size does not go with its count");
  const std::shared_ptr<const Shard> mapped = table.mapped();
  if (!mapped) return send_runs(file, table, runs);
  Payload places;
  for (std::size_t plane = 0; plane < format.count(); ++plane) {
    for (const Run run : runs) places.push_back(mapped->unlocked_memory(plane, run));
  }
  file.read_unchecked(places);
}

// Returns how many elements it had.
std::uint64_t read_dense_layer(FrameReader& file, const Table& table) {
  std::uint64_t in_order = 0;
  std::uint64_t placed = 0;
  while (std::uint64_t count = file.begin()) {
    if ((count & kFrameKinds) == kPlacesFrame) {
      const Buffer<StoredRun> runs = read_list<StoredRun>(file, count);
      placed += count = file.begin();
      read_runs(file, table, runs, count);
    } else {
      read_runs(file, table, std::array{StoredRun{in_order, count}}, count);
      in_order += count;
    }
  }
  return in_order + placed;
}

// It takes the layers from the newest on, and each row from the first that has it. So no key is
// ever erased, and the table never holds more than it will in the end.
class KeyedReader {
 public:
  explicit KeyedReader(const Table& table) : table_(table), format_(table.layout()) {}

  // With `is_oldest`, no layer of its shard is to follow.
  void read_layer(FrameReader& file, std::uint32_t shard, bool is_oldest) {
    std::vector<StoredRow>& settled = settled_[shard];
    const auto before = static_cast<std::ptrdiff_t>(settled.size());
    while (std::uint64_t count = file.begin()) {
      const std::uint64_t kind = count & kFrameKinds;
      if (kind == kWaitingFrame) {
        if (!table_.spec().admits()) file.reject(kMisfit);
        Buffer<std::uint64_t> counts = read_list<std::uint64_t>(file, count);
        table_.run(op::MoveWaiting{Verb::kSet, counts});
        continue;
      }
      const auto rows = kind != 0 ? read_list<StoredRow>(file, count) : Buffer<StoredRow>();
      if (kind == kPlacesFrame && (count = file.begin()) != rows.size()) file.reject(kMisfit);
      if (kind != kVacantFrame) read_records(file, count, rows, std::span(settled).first(before));
      if (!is_oldest) settled.insert(settled.end(), rows.begin(), rows.end());
    }
    std::sort(settled.begin() + before, settled.end());
    std::inplace_merge(settled.begin(), settled.begin() + before, settled.end());
  }

  // Of its keys, if they are taken as unsigned.
  [[nodiscard]] std::uint64_t signs() const { return signs_; }

 private:
  KeyList read_keys(FrameReader& file) {
    PackedKeys packed(file.bytes() - records_.size());
    file.read({packed, records_});
    try {
      return {table_.spec(), std::move(packed)};
    } catch (const Error& error) {
      file.reject(error.what());
    }
  }

  void drop_replaced(KeyList& keys, std::span<const StoredRow> rows,
                     std::span<const StoredRow> settled) {
    std::vector<std::size_t> kept;
    for (std::size_t i = 0; i < rows.size(); ++i) {
      if (!std::ranges::binary_search(settled, rows[i])) kept.push_back(i);
    }
    if (kept.size() == rows.size()) return;
    std::byte* out = records_.data();
    const std::byte* from = out;
    for (std::size_t plane = 0; plane < format_.count(); ++plane) {
      const std::size_t size = format_.row_bytes(plane);
      for (const std::size_t i : kept)
        std::memmove(std::exchange(out, out + size), from + i * size, size);
      from += rows.size() * size;
    }
    records_.resize(out - records_.data());
    for (std::size_t i = 0; i < kept.size(); ++i) keys.ids()[i] = keys.ids()[kept[i]];
    keys.keep_first(kept.size());
  }

  void read_records(FrameReader& file, std::uint64_t count, std::span<const StoredRow> rows,
                    std::span<const StoredRow> settled) {
    const Spec& spec = table_.spec();
    if (count == 0 || count > file.bytes() / format_.row_bytes()) file.reject(kMisfit);
    records_.resize(count * format_.row_bytes());
    KeyList keys = read_keys(file);
    if (keys.size() != count) file.reject(kMisfit);
    drop_replaced(keys, rows, settled);
    if (keys.size() == 0) return;
    if ((known_ += keys.size()) > (spec.grows() ? kMaxKeys : spec.rows)) file.reject(kMisfit);
    const mvd_rows ids = listed(spec, keys.ids());
    table_.run(op::MoveRecords{Verb::kSet, {ids, {0, table_.layout().row_bytes}, records_}});
    signs_ |= signs_of(ids);
    // On other shards than it had, a table that evicts may be at its bound sooner.
    if (!spec.evicts() && table_.run(op::CountKeys()) != known_)
      file.reject("a table has a key twice");
  }

  const Table& table_;
  const RecordFormat format_;
  std::map<std::uint32_t, std::vector<StoredRow>> settled_;  // of each shard, rising
  Buffer<std::byte> records_;
  std::uint64_t known_ = 0;
  std::uint64_t signs_ = 0;
};

}  // namespace

void read_table(const StoredCheckpoint& stored, const ManifestEntry& entry, const Table& table,
                const FrameReader::Options& options) {
  if (!table.is_keyed()) {
    std::uint64_t count = 0;
    for (const Layer& layer : entry.layers) {
      FrameReader file = stored.read(layer, options);
      count += read_dense_layer(file, table);
    }
    if (count >= table.spec().rows * table.spec().cols) return;
    fail(MVD_BAD_FILE, "{}: the checkpoint is damaged: table '{}' lacks rows",
         stored.head().path().string(), entry.id.name);
  }
  KeyedReader reader(table);
  std::map<std::uint32_t, const Layer*> oldest;
  for (const Layer& layer : entry.layers) oldest.try_emplace(layer.shard, &layer);
  // Waiting keys come last, since a key that gets its row stops waiting.
  for (const bool has_waiting_keys : {false, true}) {
    for (std::size_t place = entry.layers.size(); place-- > 0;) {
      const Layer& layer = entry.layers[place];
      if (layer.has_waiting_keys != has_waiting_keys) continue;
      FrameReader file = stored.read(layer, options);
      reader.read_layer(file, layer.shard, oldest[layer.shard] == &layer);
    }
  }
  table.add_history(entry.history.value_or(KeyHistory{.signs = reader.signs()}));
}

}  // namespace mvd::core
