#include "net/exchange.h"

#include <poll.h>

#include <algorithm>
#include <list>

#include "base/error.h"
#include "net/codec.h"

namespace mvd::core {
namespace {

// Bounds the copies that a call holds, and fills a link of 100 Gbit/s with a round trip of 1 ms.
constexpr std::uint64_t kMostBytesInFlight = 16 << 20;

// So that the daemon's own deadline comes first, whose error says what it was waiting for.
constexpr double kReplyMarginSeconds = 0.5;

std::uint64_t bytes_moved_by(const Errand& errand) {
  std::uint64_t bytes = 0;
  for (const Part& part : errand.parts) bytes += part.bytes();
  return bytes;
}

}  // namespace

// What is in flight to one daemon.
class Exchange::Leg {
 public:
  struct Flight {
    Request request;
    Done done;
    double slack;
    std::exception_ptr* fault;
  };

  Leg(RemoteLink& link, const WaitLimit& limit) : link_(link), limit_(limit) {}
  ~Leg() {
    if (lane_)
      flights_.empty() ? link_.give_back(std::move(lane_)) : link_.abandon(std::move(lane_));
  }

  [[nodiscard]] bool leads_to(const RemoteLink& link) const { return &link == &link_; }

  void post(Flight flight) {
    settle_until([&] { return flights_.size() < kMostInFlight && bytes_ < kMostBytesInFlight; });
    bytes_ += bytes_moved_by(flight.request.errand);
    flights_.push_back(std::move(flight));
    if (failure_) return fail_all(*failure_);
    settle_until([&] { return sent_ == flights_.size(); });
  }

  [[nodiscard]] bool awaits(const std::exception_ptr* fault) const {
    return !flights_.empty() && flights_.front().fault == fault;
  }

  // A reply that is long in coming is left to settle_until(), which knows the deadline.
  void await_reply(int news) {
    constexpr int kMilliseconds = 20;
    std::array<pollfd, 2> watched = {{{lane_->stream().fd(), POLLIN, 0}, {news, POLLIN, 0}}};
    const Wait wait({std::min(limit_.seconds, kGraceSeconds)});
    while (!lane_->stream().has_read_ahead() && watched[0].revents == 0 && !wait.expired() &&
           (limit_.cancelled == nullptr || !*limit_.cancelled)) {
      poll(watched.data(), watched.size(), kMilliseconds);
      if (watched[1].revents != 0) return;
    }
    const std::size_t before = flights_.size();
    settle_until([&] { return flights_.size() < before && sent_ == flights_.size(); });
  }

  void finish() {
    settle_until([&] { return flights_.empty(); });
  }

 private:
  template <class Enough>
  void settle_until(const Enough& enough) {
    std::optional<Wait> outage;
    std::optional<Wait> settling;  // a connection that outlasts this has ended the outage
    std::size_t waiting_then = 0;
    while (!enough()) {
      try {
        if (!lane_) lane_ = link_.lease(limit_);
        if (!lane_->is_connected()) {
          link_.reconnect(*lane_, limit_);
          settling.emplace(WaitLimit{kGraceSeconds});
        }
        sent_ < flights_.size() ? send_next() : receive_next();
      } catch (const Error& error) {
        if (error.status() != MVD_UNAVAILABLE || !lane_) return fail_all(error);
        lane_->disconnect();
        sent_ = 0;
        // After the grace, the daemon will have forgotten us.
        if (!outage || flights_.size() < waiting_then || (settling && settling->expired()))
          outage.emplace(WaitLimit{std::min(limit_.seconds, kGraceSeconds)});
        waiting_then = flights_.size();
        settling.reset();
        if (outage->expired()) return fail_all(error);
        outage->back_off();
      }
    }
  }

  [[nodiscard]] WaitLimit patience() const {
    return {limit_.seconds + kReplyMarginSeconds + flights_.front().slack, limit_.cancelled};
  }

  // The daemon may be unable to read until we have taken its replies.
  void send_next() {
    Flight& flight = *std::prev(flights_.end(), flights_.size() - sent_);
    if (flight.request.sequence == 0) flight.request.sequence = lane_->next_sequence();
    const auto take_reply = [&] { receive_next(); };
    write_request(lane_->stream(), flight.request, patience(), std::cref(take_reply));
    ++sent_;
  }

  void receive_next() {
    Flight& flight = flights_.front();
    Receipt receipt = read_reply(lane_->stream(), flight.request, patience());
    if (sent_ == 0)  // it has refused the frame before its end
      fail(receipt.status != MVD_OK ? receipt.status : MVD_MISMATCH, "{}: {}", link_.name(),
           receipt.text);
    if (receipt.status == MVD_OK) {
      if (flight.done) flight.done(receipt);
    } else if (!*flight.fault) {
      *flight.fault = std::make_exception_ptr(Error(receipt.status, receipt.text));
    }
    bytes_ -= bytes_moved_by(flight.request.errand);
    flights_.pop_front();
    --sent_;
  }

  // A late answer may lend something, such as a seat, that nobody here will know of.
  void disclaim_answer() noexcept {
    if (sent_ != 1 || flights_.front().request.errand.op != Op::kAsk) return;
    try {
      write_request(lane_->stream(),
                    {lane_->next_sequence(), {Op::kRelease, {flights_.front().request.sequence}}},
                    {.seconds = 0});
    } catch (const std::exception&) {
      // Then it goes when we do.
    }
  }

  void fail_all(const Error& error) {
    disclaim_answer();
    for (const Flight& flight : flights_) {
      if (*flight.fault) continue;
      // Also if this one was never sent, since other parts of its call may have been.
      const bool is_unknown = writes_table(flight.request.errand.op);
      *flight.fault = std::make_exception_ptr(Error(
          error.status(),
          error.what() + std::string(is_unknown ? "; the outcome of the write is unknown" : "")));
    }
    if (lane_ && error.status() == MVD_CANCELLED) link_.replace(std::move(lane_));
    if (lane_) link_.abandon(std::move(lane_));
    flights_.clear();
    sent_ = bytes_ = 0;
    if (!failure_) failure_ = error;
  }

  RemoteLink& link_;
  const WaitLimit limit_;
  std::unique_ptr<Lane> lane_;
  std::list<Flight> flights_;
  std::size_t sent_ = 0;  // how many of them the present connection has carried
  std::uint64_t bytes_ = 0;
  std::optional<Error> failure_;
};

Exchange::Exchange(const WaitLimit& limit) : limit_(limit) {}
Exchange::~Exchange() = default;

void Exchange::post(RemoteLink& link, const Errand& errand, Done done, double slack) {
  errand.check_size();
  auto leg = std::ranges::find_if(legs_, [&](const auto& known) { return known->leads_to(link); });
  if (leg == legs_.end()) leg = legs_.insert(leg, std::make_unique<Leg>(link, limit_));
  (*leg)->post({{0, errand}, std::move(done), slack, fault_});
}

bool Exchange::awaits(const std::exception_ptr* fault) const {
  return std::ranges::any_of(legs_, [&](const auto& leg) { return leg->awaits(fault); });
}

void Exchange::await_reply(const std::exception_ptr* fault, int news) {
  (*std::ranges::find_if(legs_, [&](const auto& leg) {
    return leg->awaits(fault);
  }))->await_reply(news);
}

void Exchange::finish() {
  for (const std::unique_ptr<Leg>& leg : legs_) leg->finish();
  legs_.clear();
  if (first_fault_) std::rethrow_exception(std::exchange(first_fault_, nullptr));
}

}  // namespace mvd::core
