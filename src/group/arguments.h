// What every way of making a collective checks, and how ranks that disagree are reported.
#pragma once

#include <mvd/mvd.h>

#include <cstddef>
#include <cstdint>

#include "group/roster.h"

namespace mvd::core {

// Each throws if the arguments are wrong, and else returns what the ranks must agree on.
Signature checked_allreduce(mvd_reduction reduction, mvd_type type, const void* values,
                            std::size_t count);
Signature checked_broadcast(int root, int ranks, const void* data, std::size_t bytes);
Signature checked_allgather(int ranks, const void* data, std::size_t bytes, std::size_t first,
                            std::size_t own_bytes, Collective purpose);

// Takes an allgather's shares in order of rank, and throws unless they fill its buffer.
class ShareCheck {
 public:
  void take(std::size_t rank, std::uint64_t first, std::uint64_t bytes);
  void finish(std::uint64_t bytes) const;

 private:
  std::uint64_t end_ = 0;
};

[[noreturn]] void report_disagreement(std::size_t rank, const Signature& call,
                                      std::size_t other_rank, const Signature& other_call);

}  // namespace mvd::core
