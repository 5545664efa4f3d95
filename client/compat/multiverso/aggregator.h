#pragma once

#include <multiverso/detail.h>
#include <mvd/mvd.hpp>

namespace multiverso::detail {

// Sums buffers over all ranks, in order of rank, so that every rank gets the same bits.
class Aggregator {
 public:
  static mvd::TableSpec spec_for(int ranks);

  // `table` has that spec.
  Aggregator(mvd::Group group, const mvd::Table& table)
      : group_(std::move(group)), rows_(table.view<std::int64_t>()) {}

  void sum(Type type, void* data, std::size_t count) const;

  // Before the barriers stop waiting for this rank: a sum without it is then an error.
  void leave() const;

 private:
  template <class T>
  void sum_chunk(T* data, std::size_t count) const;

  const mvd::Group group_;
  const mvd::View<std::int64_t> rows_;  // one from each rank, then the result
};

}  // namespace multiverso::detail
