#include "table/scan.h"

#include <algorithm>
#include <cstring>

namespace mvd::core {

Scan::Scan(const Table& table)
    : table_(table),
      keys_(table.is_keyed() ? table.keys() : KeyList()),
      rows_(table.is_keyed() ? keys_.size() : table.spec().rows) {
  if (table.is_keyed()) keys_.sort(table.history().has_signed_keys());
}

std::vector<std::uint8_t> Scan::get(std::uint64_t first, const Dense& out) const {
  std::vector<std::uint8_t> found(table_.is_keyed() ? out.rows : 0);
  table_.run(
      op::Move{{Verb::kGet,
                table_.is_keyed() ? listed(spec(), keys_.ids().subspan(first, out.rows))
                                  : mvd_range(first, out.rows),
                out.type, out.data, out.rows * out.cols, found.empty() ? nullptr : found.data()}});
  return found;
}

void Scan::read(std::uint64_t first, const Dense& out) const {
  const std::uint64_t row_bytes = table_.layout().row_bytes;
  if (settled_ != nullptr) {
    std::copy_n(settled_ + first * row_bytes, out.rows * row_bytes, out.data);
  } else if (std::ranges::count(get(first, out), 0) > 0) {
    has_missed_ = true;
  }
}

void Scan::settle(std::byte* memory) {
  const std::uint64_t row_bytes = table_.layout().row_bytes;
  const std::uint64_t step = kPartBytes / row_bytes + 1;
  std::uint64_t kept = 0;
  for (std::uint64_t first = 0; first < keys_.size(); first += step) {
    std::byte* const block = memory + kept * row_bytes;
    const std::vector<std::uint8_t> found = get(
        first, Dense::row_major(spec().type, block, std::min(step, rows_ - first), spec().cols));
    for (std::size_t i = 0; i < found.size(); ++i) {
      if (found[i] == 0) continue;
      std::memmove(memory + kept * row_bytes, block + i * row_bytes, row_bytes);
      keys_.ids()[kept++] = keys_.ids()[first + i];
    }
  }
  keys_.keep_first(rows_ = kept);
  settled_ = memory;
  has_missed_ = false;
}

void Scan::for_each_block(const std::function<void(std::uint64_t, const Dense&)>& take,
                          std::size_t part, std::size_t parts) const {
  // A block stays in the L2 cache, unless that would leave too few rows for a product to be fast.
  constexpr std::uint64_t kWideRows = 240;
  const std::uint64_t row_bytes = table_.layout().row_bytes;
  const std::uint64_t step =
      std::max(kPartBytes / row_bytes, row_bytes <= kMaxRecordBytes ? kWideRows : 1);
  const std::uint64_t share = (rows_ + parts - 1) / parts;
  const std::uint64_t end = std::min(rows_, (part + 1) * share);
  const OwnedDense copies(spec().type, std::min(step, share), spec().cols);
  for (std::uint64_t first = part * share; first < end; first += step) {
    const Dense block = copies->row_range(0, std::min(step, end - first));
    read(first, block);
    take(first, block);
  }
}

}  // namespace mvd::core
