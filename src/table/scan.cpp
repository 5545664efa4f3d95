#include "table/scan.h"

#include <algorithm>

namespace mvd::core {

Scan::Scan(const Table& table)
    : table_(table),
      keys_(table.is_keyed() ? table.sorted_keys() : std::vector<std::uint64_t>()),
      rows_(table.is_keyed() ? keys_.size() : table.spec().rows) {}

void Scan::read(std::uint64_t first, const Dense& out) const {
  table_.run(op::Move{
      {Verb::kGet,
       keys_.empty() ? mvd_range(first, out.rows) : mvd_unsigned_ids64(&keys_[first], out.rows),
       out.type, out.data, out.rows * out.cols}});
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
