#include "cluster/join.h"

#include <optional>

#include "group/arguments.h"
#include "group/local_participant.h"
#include "store/spec.h"
#include "transport/exchange.h"

namespace mvd::core {
namespace {

// A rank whose seat the daemon takes for it, on a thread of its own.
class RemoteParticipant final : public Participant {
 public:
  RemoteParticipant(std::shared_ptr<const RemoteHandle> seat, const Place& place, double timeout)
      : seat_(std::move(seat)), place_(place), network_{timeout} {}

  [[nodiscard]] Place place() const override { return place_; }

  void await_group(const WaitLimit& limit) override {
    try {
      call({Op::kAwaitGroup}, limit);
    } catch (const Error&) {
      leave(SeatState::kGaveUp);
      throw;
    }
  }

  // With its number, since one that we gave up on may have opened.
  void barrier(const WaitLimit& limit) override {
    call({Op::kBarrier, {barriers_, outside_calls_}}, limit);
    ++barriers_;
  }

  void leave(SeatState parting) noexcept override {
    seat_->link().tell(
        {Op::kLeave, {static_cast<std::uint64_t>(parting), outside_calls_}, {}, seat_->number()});
  }

  void tick(int clock) override { call({Op::kTick, {word(clock)}}); }
  void retire(int clock) override { call({Op::kRetire, {word(clock)}}); }
  void await_ticks(int clock, std::int64_t staleness, const WaitLimit& limit) override {
    call({Op::kAwaitTicks, {word(clock), word(staleness)}}, limit);
  }
  [[nodiscard]] std::uint64_t ticks(int clock, int rank) const override {
    return call({Op::kTicks, {word(clock), word(rank)}});
  }

  void allreduce(mvd_reduction reduction, mvd_type type, void* values, std::size_t count,
                 const WaitLimit& limit) override {
    collective(limit, [&]() -> Request {
      checked_allreduce(reduction, type, values, count);
      const std::size_t bytes = count * number_bytes(type);
      return {Op::kAllreduce,
              {word(reduction), word(type)},
              {Part::input(values, bytes), Part::output(values, bytes)}};
    });
  }

  void broadcast(int root, void* data, std::size_t bytes, const WaitLimit& limit) override {
    collective(limit, [&]() -> Request {
      checked_broadcast(root, place_.ranks, data, bytes);
      return {Op::kBroadcast,
              {word(root)},
              {root == place_.rank ? Part::input(data, bytes) : Part::output(data, bytes)}};
    });
  }

  void allgather(void* data, std::size_t bytes, std::size_t first, std::size_t own_bytes,
                 const WaitLimit& limit, Collective purpose) override {
    collective(limit, [&]() -> Request {
      checked_allgather(place_.ranks, data, bytes, first, own_bytes, purpose);
      return {Op::kAllgather,
              {first, static_cast<std::uint64_t>(purpose)},
              {Part::input(static_cast<std::byte*>(data) + first, own_bytes),
               Part::output(data, bytes)}};
    });
  }

  void decline(const WaitLimit& limit) override {
    collective(limit, [] { return Request{Op::kRefuse}; });
  }

  void count_outside_calls(std::uint64_t finished) override { outside_calls_ = finished; }
  void check_present() const override { call({Op::kCheckPresent, {0, outside_calls_}}); }

 private:
  static std::uint64_t word(std::int64_t number) { return static_cast<std::uint64_t>(number); }

  // The limit is for the other ranks, and the session's is added for the network.
  std::uint64_t call(Request request, const WaitLimit& limit = {0}) const {
    request.handle = seat_->number();
    request.seconds = limit.seconds;
    std::uint64_t number = 0;
    try {
      Exchange exchange({network_.seconds, limit.cancelled});
      exchange.post(
          seat_->link(), request, [&](const Reply& reply) { number = reply.number; },
          limit.seconds);
      exchange.finish();
    } catch (const Error& error) {
      if (error.status() == MVD_CANCELLED)
        seat_->link().tell({.op = Op::kInterrupt, .handle = seat_->number()});
      throw;
    }
    return number;
  }

  void collective(const WaitLimit& limit, const std::function<Request()>& describe) {
    if (broken_) throw Error(*broken_);
    Request request{};
    try {
      request = describe();
      request.check_size();
    } catch (const Error& error) {
      refuse(error, limit);
    }
    try {
      call(request, limit);
    } catch (const Error& error) {
      // After any other, we cannot tell how far the daemon has come.
      if (error.status() != MVD_MISMATCH && error.status() != MVD_PEER_DIED)
        broken_.emplace(error.status(),
                        std::string("an earlier collective ended halfway: ") + error.what());
      throw;
    }
  }

  const std::shared_ptr<const RemoteHandle> seat_;
  const Place place_;
  const WaitLimit network_;
  std::uint64_t barriers_ = 0;
  std::uint64_t outside_calls_ = 0;
  std::optional<Error> broken_;
};

}  // namespace

std::unique_ptr<Participant> claim_seat(const Peer& host, int rank, int ranks,
                                        const std::string& where, const WaitLimit& limit) {
  const control::Join request{rank, ranks, where, host.local ? host.local->client() : kNobody};
  // Not cancellable: a seat granted after we stopped listening could complete the group.
  const Message lent = host.ask(request, {.seconds = limit.seconds});
  if (host.local)
    return std::make_unique<LocalParticipant>(lent.descriptors.at(0), rank, ranks,
                                              host.local->control(), where);
  return std::make_unique<RemoteParticipant>(
      lent.remote, Participant::Place{rank, ranks, lent.body.at("group"), lent.body.at("ordinal")},
      limit.seconds);
}

}  // namespace mvd::core
