// Replacing rows with what is computed from them, from other rows and from the caller's values.
#pragma once

#include <mvd/mvd.h>

#include <cstdint>
#include <functional>
#include <variant>
#include <vector>

#include "ops/functions/kernels.h"
#include "ops/functions/selection.h"

namespace mvd::core {

// Elements from this one on, perhaps running into the next rows.
struct Cells {
  std::uint64_t id;
  std::uint64_t column;
  std::size_t count;
};

// A checked update. No lock is held while another is waited for, so updates cannot deadlock.
struct Rewrite {
  struct Values {
    const std::byte* data;  // one for each element of the update
  };
  using Input = std::variant<double, Selection, Values>;
  enum Shape : std::uint8_t { kWholeRows, kColumns, kDiagonal };

  Selection rows;
  bool inserts;  // keys that are not there, where the others skip them
  Shape shape = kWholeRows;
  const Columns* columns = nullptr;
  bool by_single_rows = false;  // so that those before a failure stay done
  Rounding rounding = Rounding::kStochastic;
  std::vector<Input> inputs = {};
  std::function<void(const Cells&, const Mapper::Inputs&, std::byte* out)> compute = {};
};

void run_rewrite(const Shard& shard, const Rewrite& rewrite, const Caller& caller,
                 unsigned threads);

// Throws unless a narrow table has room for them.
void check_fit(const Schema& table, std::span<const float> values);

}  // namespace mvd::core
