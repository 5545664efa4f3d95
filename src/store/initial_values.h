#pragma once

#include <cstddef>

#include "store/string_keys.h"

namespace mvd::core {

// Gives a new table's rows, which are zero, the values that its spec asks for.
void fill_initial_values(const Spec& spec, std::byte* data, unsigned threads);

// Those values, for some columns of one row, or of the key with that word.
void fill_initial_columns(const Spec& spec, std::uint64_t id, std::uint64_t first,
                          std::size_t count, std::byte* out);

// What a key that was never written reads as.
inline void fill_initial_row(const Spec& spec, std::uint64_t key, std::byte* row) {
  fill_initial_columns(spec, word_of(spec, key), 0, spec.cols, row);
  if (spec.is_narrow()) spec.codec().round(row, spec.cols * sizeof(float));
}

}  // namespace mvd::core
