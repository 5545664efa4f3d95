#include "store/record_format.h"

#include "store/key_index.h"

namespace mvd::core {

PlaneSet RecordFormat::planes(Values values, std::uint64_t worker, std::size_t first_part,
                              std::size_t parts) const {
  PlaneSet set;
  set.has_values = values == Values::kWith;
  set.shaped = set.has_values ? 1 : 0;
  for (std::size_t part = first_part; part < first_part + parts; ++part) {
    if (part < layout_.parts) {
      set.origins.at(set.shaped++) = layout_.part_offset(worker, part);
    } else {
      set.has_row_value = true;
      set.row_values = layout_.row_value_offset(worker, 0);
    }
  }
  return set;
}

Extent RecordFormat::extent_of(std::size_t plane, Run run) const {
  if (plane == kValues)
    return {layout_.codec.stored_bytes(run.begin), layout_.codec.stored_bytes(run.bytes())};
  if (plane < shaped()) return {layout_.part_offset(0, plane - 1) + run.begin, run.bytes()};
  if (layout_.has_usage && plane == before_usage()) {
    return {layout_.usage_offset + run.begin / layout_.row_bytes * sizeof(Usage),
            run.bytes() / layout_.row_bytes * sizeof(Usage)};
  }
  const std::uint64_t first = layout_.records_before(run.begin);
  const std::uint64_t records = layout_.records_before(run.end) - first;
  if (plane == of_roundings())
    return {layout_.roundings_offset + first * sizeof(Roundings), records * sizeof(Roundings)};
  return {layout_.row_value_offset(plane - shaped(), 0) + first * sizeof(double),
          records * sizeof(double)};
}

}  // namespace mvd::core
