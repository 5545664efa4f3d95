#include "group/arguments.h"

#include <array>

#include "base/error.h"
#include "base/limits.h"
#include "store/lists.h"
#include "store/spec.h"

namespace mvd::core {
namespace {

constexpr std::array kReductionNames = {"sum", "minimum", "maximum", "bitwise or"};

std::string describe(const Signature& call) {
  switch (call.collective) {
    case Collective::kAllreduce:
      return fmt::format("the {} of {} {}", kReductionNames[call.choice % kReductionNames.size()],
                         call.count, type_name(call.type));
    case Collective::kBroadcast:
      return fmt::format("a broadcast of {} bytes from rank {}", call.count, call.choice);
    case Collective::kAllgather: return fmt::format("an allgather of {} bytes", call.count);
    case Collective::kSnapshot: return "a snapshot";
    case Collective::kCheckpoint: return "a checkpoint";
    case Collective::kRestore: return "a restore";
    default: return "a collective with invalid arguments";
  }
}

void check_data(const void* data, std::size_t count, std::size_t size) {
  if (count > kMaxTableBytes / size)
    fail(MVD_LIMIT, "{} elements of {} bytes are past the limit of 64 TiB", count, size);
  if (count > 0 && is_null_or_misaligned(data, size))
    fail(MVD_INVALID, "the pointer to {} elements is null or misaligned", count);
}

}  // namespace

Signature checked_allreduce(mvd_reduction reduction, mvd_type type, const void* values,
                            std::size_t count) {
  if (type < 0 || type > MVD_U64) fail(MVD_INVALID, "type {} is unknown", type);
  if (reduction < 0 || reduction > MVD_REDUCE_OR)
    fail(MVD_INVALID, "reduction {} is unknown", reduction);
  if (reduction == MVD_REDUCE_OR && is_floating(type))
    fail(MVD_INVALID, "a bitwise or needs integers, not {}", type_name(type));
  check_data(values, count, number_bytes(type));
  return {Collective::kAllreduce, static_cast<std::uint8_t>(type),
          static_cast<std::uint16_t>(reduction), count};
}

Signature checked_broadcast(int root, int ranks, const void* data, std::size_t bytes) {
  if (root < 0 || root >= ranks)
    fail(MVD_INVALID, "there is no rank {} in a group of {} to broadcast from", root, ranks);
  check_data(data, bytes, 1);
  return {Collective::kBroadcast, 0, static_cast<std::uint16_t>(root), bytes};
}

Signature checked_allgather(int ranks, const void* data, std::size_t bytes, std::size_t first,
                            std::size_t own_bytes, Collective purpose) {
  check_data(data, bytes, 1);
  if (first > bytes || own_bytes > bytes - first)
    fail(MVD_INVALID, "{} bytes from byte {} on do not fit in {}", own_bytes, first, bytes);
  if (ranks == 1 && own_bytes != bytes)
    fail(MVD_MISMATCH, "the only rank gives {} of the {} bytes", own_bytes, bytes);
  return {purpose, 0, 0, bytes};
}

void ShareCheck::take(std::size_t rank, std::uint64_t first, std::uint64_t bytes) {
  if (bytes > 0 && first != end_) {
    fail(MVD_MISMATCH, "the share of rank {} starts at byte {}, but those before it end at {}",
         rank, first, end_);
  }
  end_ += bytes;
}

void ShareCheck::finish(std::uint64_t bytes) const {
  if (end_ != bytes) fail(MVD_MISMATCH, "the ranks' shares fill {} of the {} bytes", end_, bytes);
}

void report_disagreement(std::size_t rank, const Signature& call, std::size_t other_rank,
                         const Signature& other_call) {
  fail(MVD_MISMATCH, "the ranks disagree: rank {} asks for {}, and rank {} for {}", rank,
       describe(call), other_rank, describe(other_call));
}

}  // namespace mvd::core
