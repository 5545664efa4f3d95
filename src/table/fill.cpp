#include "table/fill.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"

namespace mvd::core {
namespace {

// Returns `values`, or a copy of them as the other floating type.
std::byte* converted(const Table& from, const Table& to, const std::byte* values, std::size_t count,
                     Buffer<std::byte>& copy) {
  if (from.spec().type == to.spec().type) return const_cast<std::byte*>(values);
  copy.resize(count * element_bytes(to.spec().type));
  if (to.spec().type == MVD_F64) {
    std::copy_n(reinterpret_cast<const float*>(values), count,
                reinterpret_cast<double*>(copy.data()));
    return copy.data();
  }
  const std::span wide(reinterpret_cast<const double*>(values), count);
  std::ranges::transform(wide, reinterpret_cast<float*>(copy.data()), [&](double value) {
    const auto single = static_cast<float>(value);
    if (std::isinf(single) && !std::isinf(value))
      fail(MVD_INVALID, "table '{}' holds {}, which is too large for f32", from.name(), value);
    return single;
  });
  return copy.data();
}

void copy_converted_state(const Table& from, const Table& to, const mvd_rows& rows) {
  const Optimizer& optimizer = *to.spec().optimizer();
  const std::size_t count = rows.count * from.spec().cols;
  const Buffer<std::byte> state(rows.count * std::max(from.layout().row_bytes, sizeof(double)));
  Buffer<std::byte> copy;
  for (std::int64_t worker = 0; std::cmp_less(worker, from.layout().states); ++worker) {
    for (const char* part : std::span(optimizer.parts).first(optimizer.part_count())) {
      from.run(
          op::MoveState{{Verb::kGet, rows, from.spec().type, state.data(), count}, part, worker});
      std::byte* const values = converted(from, to, state.data(), count, copy);
      to.run(op::MoveState{{Verb::kSet, rows, to.spec().type, values, count}, part, worker});
    }
    if (optimizer.row_value == nullptr) continue;
    from.run(op::MoveState{
        {Verb::kGet, rows, MVD_F64, state.data(), rows.count}, optimizer.row_value, worker});
    to.run(op::MoveState{
        {Verb::kSet, rows, MVD_F64, state.data(), rows.count}, optimizer.row_value, worker});
  }
}

}  // namespace

void set_new_rows(const Table& table, const mvd_rows& rows, const std::byte* values) {
  const Spec& spec = table.spec();
  const Call call{Verb::kSet, rows, spec.type, const_cast<std::byte*>(values),
                  table.check_rows(rows) * spec.cols};
  if (call.count == 0) return;
  table.check(call);
  if (spec.admits()) table.run(op::Admit{rows});
  table.run(op::Move{call});
}

void fill_rows(const Table& table, const mvd_rows& rows, Blocks blocks,
               const std::function<void(const Dense&)>& give) {
  constexpr std::uint64_t kBlockBytes = 1 << 20;
  const Spec& spec = table.spec();
  const std::uint64_t row_bytes = table.layout().row_bytes;
  if (!table.is_keyed() && !spec.is_narrow()) {
    const std::span memory = table.memory_to_fill(
        RecordFormat::kValues, {rows.first * row_bytes, (rows.first + rows.count) * row_bytes});
    if (!memory.empty())
      return give(Dense::row_major(spec.type, memory.data(), rows.count, spec.cols));
  }
  const std::uint64_t step =
      std::min(rows.count, blocks == Blocks::kOne ? rows.count : kBlockBytes / row_bytes + 1);
  const OwnedDense block(spec.type, step, spec.cols);
  for (std::uint64_t first = 0; first < rows.count; first += step) {
    const Dense some = block->row_range(0, std::min(step, rows.count - first));
    give(some);
    set_new_rows(table, slice_of(rows, first, some.rows), some.data);
  }
}

void finish_keys(const Table& table, std::uint64_t count, std::uint64_t signs) {
  if (table.run(op::CountKeys()) < count)
    fail(MVD_FULL, "table '{}' has no room for {} keys, and would evict some", table.name(), count);
  table.add_history({.signs = signs});
}

void copy_converted(const Table& from, const Table& to) {
  Buffer<std::byte> copy;
  std::uint64_t count = 0;
  from.visit(mvd_all_rows(), from.spec().type,
             [&](std::span<const std::uint64_t> ids, const std::byte* values) {
               const mvd_rows rows = listed(from.spec(), ids);
               set_new_rows(to, rows,
                            converted(from, to, values, ids.size() * from.spec().cols, copy));
               if (to.spec().optimizer() != nullptr) copy_converted_state(from, to, rows);
               count += ids.size();
             });
  if (to.is_keyed()) finish_keys(to, count, from.history().signs);
}

}  // namespace mvd::core
