#pragma once

#include <cstddef>
#include <cstdint>

#include "base/limits.h"
#include "store/layout.h"
#include "store/record.h"

namespace mvd::core {

// The planes of a table's records, in the order that a checkpoint has them: the values, each part
// of each worker's state, each worker's row values, the count of roundings if values have 16 bits,
// and the usage if the table evicts. Each plane is an array of its own.
class RecordFormat {
 public:
  static constexpr std::size_t kValues = 0;

  explicit RecordFormat(const Layout& layout) : layout_(layout) {}

  [[nodiscard]] std::size_t count() const { return before_usage() + (layout_.has_usage ? 1 : 0); }
  // Of one worker's state, whose row values count as the part after the last.
  [[nodiscard]] std::size_t state_parts() const {
    return layout_.parts + (layout_.values_per_row > 0 ? 1 : 0);
  }
  [[nodiscard]] std::size_t of_state(std::uint64_t worker, std::size_t part) const {
    return part < layout_.parts ? 1 + worker * layout_.parts + part : shaped() + worker;
  }

  [[nodiscard]] std::size_t of_roundings() const { return after_state(); }

  // So many parts of a worker's state from one on, perhaps after the values.
  enum class Values : bool { kWithout, kWith };
  [[nodiscard]] PlaneSet planes(Values values, std::uint64_t worker = 0, std::size_t first_part = 0,
                                std::size_t parts = 0) const;

  // What a plane stores for a run of whole records.
  [[nodiscard]] std::uint64_t bytes_of(std::size_t plane, Run run) const {
    return extent_of(plane, run).bytes;
  }
  [[nodiscard]] std::uint64_t row_bytes(std::size_t plane) const {
    return bytes_of(plane, {0, layout_.row_bytes});
  }
  // In all planes together.
  [[nodiscard]] std::uint64_t bytes_of(Run run) const {
    std::uint64_t bytes = bytes_of(kValues, run) + (shaped() - 1) * run.bytes();
    if (after_state() > shaped()) bytes += layout_.states * bytes_of(shaped(), run);
    for (std::size_t plane = after_state(); plane < count(); ++plane) bytes += bytes_of(plane, run);
    return bytes;
  }
  [[nodiscard]] std::uint64_t row_bytes() const { return bytes_of({0, layout_.row_bytes}); }

  // Where that is stored, in the table's body.
  [[nodiscard]] Extent extent_of(std::size_t plane, Run run) const;

  [[nodiscard]] bool starts_a_record(std::uint64_t offset) const {
    const std::uint64_t within = offset % layout_.row_bytes;
    return layout_.blocks_per_row > 1 ? within % kChunkBytes == 0 : within == 0;
  }

 private:
  [[nodiscard]] std::size_t shaped() const { return 1 + layout_.states * layout_.parts; }
  [[nodiscard]] std::size_t after_state() const {
    return shaped() + (layout_.values_per_row > 0 ? layout_.states : 0);
  }
  [[nodiscard]] std::size_t before_usage() const {
    return after_state() + (layout_.codec.has_halves() ? 1 : 0);
  }

  const Layout& layout_;
};

}  // namespace mvd::core
