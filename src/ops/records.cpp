#include "ops/records.h"

#include "base/error.h"
#include "ops/keyed.h"

namespace mvd::core {
namespace {

// Of a table that has no keys.
Run whole_run(const Records& records, std::uint64_t row_bytes) {
  return {records.run_of(records.rows.first, row_bytes).begin,
          records.run_of(records.rows.first + records.rows.count - 1, row_bytes).end};
}

// Calls visit(plane, place) for the records that follow `before` of the `all` that the buffer has.
void for_each_plane(const RecordFormat& format, const Records& records, Run all, Run before,
                    const auto& visit) {
  std::byte* start = records.bytes.data();
  for (std::size_t plane = 0; plane < format.count(); start += format.bytes_of(plane++, all))
    visit(plane, start + format.bytes_of(plane, before));
}

}  // namespace

void check_records(const Schema& table, const Records& records) {
  const Layout& layout = table.layout();
  const RecordFormat format(layout);
  const std::uint64_t count = table.check_rows(records.rows);
  const auto [begin, end] = records.within;
  const bool is_within = (begin == 0 && end == layout.row_bytes) ||
                         (count == 1 && begin < end && end <= layout.row_bytes &&
                          format.starts_a_record(begin) && format.starts_a_record(end));
  if (!is_within || (!table.is_keyed() && records.rows.form != MVD_ROWS_RANGE) ||
      count > records.bytes.size() ||
      count * format.bytes_of(records.within) != records.bytes.size()) {
    fail(MVD_INVALID, "table '{}': the records do not go with their rows", table.name());
  }
}

void read_records(const Shard& shard, const Records& records, const Caller& caller) {
  const RecordFormat format(shard.layout());
  const std::uint64_t row_bytes = shard.layout().row_bytes;
  if (records.rows.count == 0) return;
  const auto copy = [&](const RecordView& some, Run all, Run before) {
    for_each_plane(format, records, all, before,
                   [&](std::size_t plane, std::byte* to) { some.copy(plane, to); });
  };
  if (!shard.is_keyed()) {
    const Run all = whole_run(records, row_bytes);
    if (format.count() == 1 && !shard.spec().is_narrow())
      return shard.get(all, records.bytes.data(), caller);
    return shard.read(all, caller, [&](const RecordView& some) {
      copy(some, all, {all.begin, some.run().begin});
    });
  }
  for (std::size_t i = 0; i < records.rows.count; ++i) {
    const auto copy_key = [&](const RecordView& record) {
      copy(record, {0, records.rows.count * row_bytes}, {0, i * row_bytes});
    };
    const bool is_found = shard.read(id_at(records.rows, i), caller, std::cref(copy_key));
    if (records.found != nullptr) records.found[i] = is_found ? 1 : 0;
  }
}

void write_records(const Shard& shard, const Records& records, const Caller& caller) {
  const RecordFormat format(shard.layout());
  const std::uint64_t row_bytes = shard.layout().row_bytes;
  const mvd_rows& rows = records.rows;
  if (rows.count == 0) return;
  if (!shard.is_keyed()) {
    const Run all = whole_run(records, row_bytes);
    return for_each_plane(
        format, records, all, {all.begin, all.begin},
        [&](std::size_t plane, std::byte* from) { shard.load(plane, all, from); });
  }
  // Or it would evict what was saved, if memory is short.
  if (shard.spec().evicts()) {
    shard.make_room(std::min(shard.index()->count(caller) + rows.count, shard.layout().rows),
                    rows.count, caller);
    if (const std::uint64_t cells = cells_for(shard, as_ids(rows)))
      shard.make_room_for_text(cells, caller);
  }
  if (shard.spec().admits()) admit_keys(shard, as_ids(rows), caller);
  const Buffer<std::byte> decoded(shard.spec().is_narrow() ? rows.count * row_bytes : 0);
  if (!decoded.empty())
    shard.layout().codec.decode(records.bytes.data(), 0, decoded.size(), decoded.data());
  shard.run(
      {Verb::kSet, rows, shard.spec().type, decoded.empty() ? records.bytes.data() : decoded.data(),
       rows.count * shard.spec().cols},
      caller);
  for (std::size_t i = 0; i < rows.count && format.count() > 1; ++i) {
    const std::uint64_t row = shard.index()->find(id_at(rows, i));
    const auto load_state = [&](std::size_t plane, std::byte* from) {
      if (plane != RecordFormat::kValues && row != kAbsent)
        shard.load(plane, records.run_of(row, row_bytes), from);
    };
    for_each_plane(format, records, {0, rows.count * row_bytes}, {0, i * row_bytes}, load_state);
  }
}

void copy_records(const Shard& from, const Shard& to, const Caller& caller) {
  const RecordFormat format(from.layout());
  Buffer<std::byte> bytes;
  if (!from.is_keyed()) {
    return from.read({0, from.layout().data_bytes}, caller, [&](const RecordView& some) {
      for (std::size_t plane = 0; plane < format.count(); ++plane) {
        bytes.resize(format.bytes_of(plane, some.run()));
        some.copy(plane, bytes.data());
        to.load(plane, some.run(), bytes.data());
      }
    });
  }
  const KeyList keys = from.keys(caller);
  const std::size_t most = kPartBytes / format.row_bytes() + 1;
  for (std::size_t first = 0; first < keys.size(); first += most) {
    const std::span some = keys.ids().subspan(first, std::min(most, keys.size() - first));
    bytes.resize(some.size() * format.row_bytes());
    std::vector<std::uint8_t> found(some.size());
    Records records{listed(from.spec(), some), {0, from.layout().row_bytes}, bytes, found.data()};
    // A write that was under way when the table turned stale may still erase or evict.
    for (read_records(from, records, caller); std::ranges::count(found, 0) > 0;
         read_records(from, records, caller)) {
      std::size_t kept = 0;
      for (std::size_t i = 0; i < found.size(); ++i) {
        if (found[i] != 0) some[kept++] = some[i];
      }
      found.resize(records.rows.count = kept);
      records.bytes = records.bytes.first(kept * format.row_bytes());
    }
    write_records(to, records, caller);
  }
  for (std::size_t part = 0; from.spec().admits() && part < Admission::kParts; ++part) {
    from.index()->admission()->list(part, [&](const std::uint64_t count) {
      to.add_waiting({&count, 1}, caller);
    });
  }
  to.add_history(from.history());
}

}  // namespace mvd::core
