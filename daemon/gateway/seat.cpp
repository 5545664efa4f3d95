#include "gateway/seat.h"

#include <algorithm>

#include "store/spec.h"

namespace mvd::daemon {

using core::Op;

RemoteSeat::Flag RemoteSeat::current_flag() {
  const std::lock_guard lock(flag_mutex_);
  return interrupted_;
}

void RemoteSeat::interrupt(bool for_good) {
  const std::lock_guard lock(flag_mutex_);
  *interrupted_ = true;
  if (!for_good) interrupted_ = std::make_shared<std::atomic<bool>>();
}

std::uint64_t RemoteSeat::perform(const core::Request& request) {
  const Flag interrupted = current_flag();
  const core::WaitLimit limit{request.seconds, interrupted.get()};
  const auto clock = static_cast<int>(request.words[0]);
  switch (request.op) {
    case Op::kTick: rank_.tick(clock); break;
    case Op::kRetire: rank_.retire(clock); break;
    case Op::kAwaitTicks:
      rank_.await_ticks(clock, static_cast<std::int64_t>(request.words[1]), limit);
      break;
    case Op::kTicks: return rank_.ticks(clock, static_cast<int>(request.words[1]));
    case Op::kInterrupt: interrupt(false); break;
    case Op::kLeave: interrupt(true); [[fallthrough]];
    default: take_turn(request, limit);
  }
  return 0;
}

void RemoteSeat::take_turn(const core::Request& request, const core::WaitLimit& limit) {
  const std::lock_guard alone(turn_);
  const auto [first, second, third, fourth] = request.words;
  if (request.op == Op::kBarrier || request.op == Op::kLeave || request.op == Op::kCheckPresent)
    rank_.count_outside_calls(second);
  switch (request.op) {
    case Op::kAwaitGroup: return rank_.await_group(limit);
    case Op::kBarrier:
      if (first >= rank_.barriers_passed()) rank_.barrier(limit);
      return;
    case Op::kLeave:
      return rank_.leave(std::clamp(static_cast<core::SeatState>(first), core::SeatState::kLeft,
                                    core::SeatState::kFailed));
    case Op::kCheckPresent: return rank_.check_present();
    case Op::kRefuse: return rank_.decline(limit);
    case Op::kBroadcast: {
      const auto root = static_cast<int>(first);
      const std::span data = root == rank_.rank() ? request.input(0) : request.output(0);
      return rank_.broadcast(root, data.data(), data.size(), limit);
    }
    case Op::kAllreduce:
    case Op::kAllgather: break;
    default: core::fail(MVD_INVALID, "a group knows no request {}", static_cast<int>(request.op));
  }
  const std::span own = request.input(0);
  const std::span all = request.output(1);
  const std::uint64_t start = request.op == Op::kAllgather ? first : 0;
  if (start > all.size() || own.size() > all.size() - start)
    core::fail(MVD_INVALID, "the rank's values do not fit in the result");
  std::ranges::copy(own, all.data() + start);
  if (request.op == Op::kAllgather)
    return rank_.allgather(all.data(), all.size(), start, own.size(), limit,
                           static_cast<core::Collective>(second));
  const auto type = static_cast<mvd_type>(second);
  rank_.allreduce(static_cast<mvd_reduction>(first), type, all.data(),
                  own.size() / core::number_bytes(type), limit);
}

}  // namespace mvd::daemon
