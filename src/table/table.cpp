#include "table/table.h"

#include <algorithm>
#include <cstring>

#include "base/buffer.h"
#include "base/error.h"
#include "table/copies.h"

namespace mvd::core {
namespace {

void transform_by_swaps(const Table& table, std::uint64_t id, bool skips_if_absent,
                        const RowWriter& writer) {
  const std::uint64_t cols = table.spec().cols;
  const std::size_t size = element_bytes(table.spec().type);
  const Buffer<std::byte> wanted(cols * size);
  const mvd_rows row = listed(table.spec(), {&id, 1});
  Wait wait(table.limit());
  for (std::uint64_t done = 0; done < cols;) {
    const RowCopies seen = copy_rows(table, row);
    if (skips_if_absent && seen.is_absent(0)) return;
    std::copy_n(seen[0], wanted.size(), wanted.data());
    for (std::uint64_t first = done; first < cols; first += kMaxRecordBytes / size)
      writer(id, first, &wanted[first * size], std::min(kMaxRecordBytes / size, cols - first));
    done = table.run(op::Swap{row, done, {seen[0], wanted.size()}, {wanted.data(), wanted.size()}});
    if (done < cols && wait.expired()) {
      fail(MVD_TIMEOUT, "waited {} s for a row of table '{}' that is written without pause",
           wait.seconds(), table.name());
    }
  }
}

}  // namespace

void Table::transform(const mvd_rows& rows, mvd_type type, const RowWriter& writer) const {
  check_type(type);
  const Selection chosen = select_rows(*this, rows);
  for (std::uint64_t i = 0; i < chosen.count(); ++i)
    transform_by_swaps(*this, chosen[i], chosen.is_listing(), writer);
}

PackedKeys Table::packed_keys() const {
  constexpr std::uint64_t kUsualStringBytes = 24;
  PackedKeys all;
  std::uint64_t bytes =
      run(op::CountKeys()) * (spec_.has_strings() ? kUsualStringBytes : sizeof(std::uint64_t));
  do {  // again if they are longer, or many were inserted meanwhile
    all.resize(bytes + bytes / 16 + 512);
    bytes = run(op::ListKeys{all});
  } while (bytes > all.size());
  all.resize(bytes);
  return all;
}

KeyList Table::sorted_keys() const {
  KeyList all = keys();
  all.sort(false);
  return all;
}

std::vector<std::uint64_t> Table::waiting(std::uint64_t group) const {
  std::vector<std::uint64_t> counts;
  std::uint64_t found = 0;
  do {
    counts.resize(found + found / 16 + 64);
    found = run(op::MoveWaiting{Verb::kGet, counts, group});
  } while (found > counts.size());
  counts.resize(found);
  return counts;
}

KeyHistory Table::history() const {
  KeyHistory found;
  run(op::MoveHistory{Verb::kGet, {&found, 1}});
  return found;
}

void Table::add_history(KeyHistory more) const { run(op::MoveHistory{Verb::kSet, {&more, 1}}); }

void Table::get_usage(const mvd_rows& keys, std::span<mvd_key_usage> usage) const {
  if (!layout_.has_usage)
    fail(MVD_INVALID, "table '{}' does not evict, so it keeps no record of its keys' use", name_);
  if (check_rows(keys) != usage.size()) {
    fail(MVD_INVALID, "table '{}': there are {} keys, but places for {}", name_, keys.count,
         usage.size());
  }
  const std::uint64_t record_bytes = RecordFormat(layout_).row_bytes();
  const std::size_t most = batch_bytes() / record_bytes + 1;
  std::vector<std::byte> records;
  std::vector<std::uint8_t> found;
  for (std::size_t first = 0; first < usage.size(); first += most) {
    found.resize(std::min(most, usage.size() - first));
    records.resize(found.size() * record_bytes);
    run(op::MoveRecords{
        Verb::kGet,
        {slice_of(keys, first, found.size()), {0, layout_.row_bytes}, records, found.data()}});
    const std::span last_plane = std::span(records).last(found.size() * sizeof(Usage));
    for (std::size_t i = 0; i < found.size(); ++i) {
      Usage stored{};
      if (found[i] != 0) std::memcpy(&stored, &last_plane[i * sizeof stored], sizeof stored);
      usage[first + i] = {stored.count, static_cast<double>(stored.last_use) * 1e-9};
    }
  }
}

void Table::search(op::Search asked, Matches& matches) const {
  Buffer<std::byte> packed;
  std::uint64_t bytes = room_for_matches(spec_, asked);
  do {
    packed.resize(bytes + bytes / 16);
    asked.packed = packed;
    bytes = run(asked);
  } while (bytes > packed.size());
  unpack_matches(spec_, asked.packed.first(bytes), matches);
}

bool Table::is_outdated() const {
  try {
    return run(op::IsOutdated()) != 0;
  } catch (const Error&) {
    return true;
  }
}

void Table::visit(const mvd_rows& rows, mvd_type type, const RowReader& reader) const {
  check_current();
  check_type(type);
  const Selection chosen = select_rows(*this, rows);
  std::vector<std::uint64_t> ids;
  for (std::uint64_t first = 0, some = 0; first < chosen.count(); first += some, ids.clear()) {
    some = std::min(batch_rows(*this), chosen.count() - first);
    const RowCopies copies = copy_rows(*this, chosen.slice(first, some));
    for (std::size_t i = 0; i < some; ++i) {
      if (chosen.is_listing() && copies.is_absent(i)) continue;
      if (ids.size() < i) std::copy_n(copies[i], layout_.row_bytes, copies[ids.size()]);
      ids.push_back(chosen[first + i]);
    }
    if (!ids.empty()) reader(ids, copies[0]);
  }
}

std::span<std::byte> Table::memory_to_fill(std::size_t plane, Run run) const {
  const std::shared_ptr<const Shard> shard = mapped();
  return shard ? shard->unlocked_memory(plane, run) : std::span<std::byte>();
}

}  // namespace mvd::core
