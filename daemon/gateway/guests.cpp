#include "gateway/guests.h"

#include <poll.h>

#include <thread>

#include "base/resources.h"
#include "base/scope_exit.h"

namespace mvd::daemon {
namespace {

// For a frame that has begun to go on, in either direction.
constexpr double kStallSeconds = 60;
// A running client tries a lane again at once or not at all.
constexpr std::chrono::seconds kOutputsLife{10};

[[noreturn]] void report_forgotten() {
  core::fail(MVD_STALE, "the session is stale: it was out of touch for too long");
}

bool is_open(int socket) {
  pollfd entry{socket, POLLRDHUP, 0};
  return socket >= 0 && poll(&entry, 1, 0) == 0;
}

}  // namespace

std::shared_ptr<Guest> Guests::find(std::uint64_t id) {
  const std::lock_guard lock(mutex_);
  const auto found = stays_.find(id);
  return found != stays_.end() ? found->second.guest : nullptr;
}

bool Guests::has_absentee(const std::string& job) {
  const std::scoped_lock lock(sweep_mutex_, mutex_);
  const auto is_there = [](const auto& entry) { return is_open(entry.second.socket); };
  return std::ranges::any_of(stays_, [&](const auto& entry) {
    const Stay& stay = entry.second;
    return stay.guest->job() == job && !stay.guest->has_ended() && !stay.lanes.empty() &&
           std::ranges::none_of(stay.lanes, is_there);
  });
}

bool Guests::empty() {
  const std::lock_guard lock(mutex_);
  return stays_.empty();
}

std::uint64_t Guests::admit(const core::Json& hello) {
  if (hello.value("instance", service_.instance()) != service_.instance())
    core::fail(MVD_STALE, "the session is stale: the daemon has been restarted");
  if (hello.contains("guest")) return hello.at("guest");
  // Else a job that is started again at once would meet the seats and the tables of its last run.
  for (core::Wait wait({2 * core::kGraceSeconds, &closed_});
       hello.at("parent") == 0 && has_absentee(hello.at("job")) && !wait.expired();)
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  auto guest = std::make_shared<Guest>(service_, tables_, hello, find(hello.at("parent")).get());
  const std::lock_guard lock(mutex_);
  if (closed_) core::fail(MVD_STALE, "the daemon is stopping");
  stays_.emplace(++serial_, Stay{std::move(guest)});
  return serial_;
}

std::shared_ptr<LaneLedger> Guests::attach(std::uint64_t id, std::uint64_t lane, int socket) {
  const std::lock_guard lock(mutex_);
  const auto stay = stays_.find(id);
  if (stay == stays_.end()) report_forgotten();
  Lane& known = stay->second.lanes[lane];
  // The thread of the connection before may be stuck in a reply.
  if (known.socket >= 0) shutdown(known.socket, SHUT_RDWR);
  known.socket = socket;
  known.seen = stay->second.seen = Clock::now();
  return known.ledger;
}

void Guests::detach(std::uint64_t id, std::uint64_t lane, int socket) {
  const std::lock_guard lock(mutex_);
  const auto stay = stays_.find(id);
  if (stay == stays_.end()) return;
  const auto known = stay->second.lanes.find(lane);
  if (known != stay->second.lanes.end() && known->second.socket == socket)
    known->second.socket = -1;
}

void Guests::serve(core::Stream& stream, core::Request& request) {
  const core::WaitLimit limit{kStallSeconds, &closed_};
  core::Buffer<std::byte> inputs;
  core::read_request(stream, request, inputs, limit);
  if (request.errand.op != core::Op::kHello || request.errand.parts.size() != 1 ||
      request.errand.text(0).size() > core::kMaxRequestBytes)
    core::fail(MVD_INVALID, "a connection begins with a hello");
  const core::Json hello = core::Json::parse(request.errand.text(0));
  const std::uint64_t lane = hello.at("lane");
  const std::uint64_t id = admit(hello);
  const std::shared_ptr<Guest> guest = find(id);
  const std::shared_ptr<LaneLedger> ledger = attach(id, lane, stream.fd());
  const core::ScopeExit leave([&] { detach(id, lane, stream.fd()); });
  if (!guest) report_forgotten();
  const core::Json welcome = {{"guest", id},
                              {"instance", service_.instance()},
                              {"identity", identity_},
                              {"boot", core::boot_id()},
                              {"socket", service_.socket_path()}};
  core::write_reply(stream, request,
                    {.text = welcome.dump(-1, ' ', false, core::Json::error_handler_t::replace)},
                    limit);
  for (;;) {
    core::read_request(stream, request, inputs, limit);
    ledger->answer(*guest, request, stream, limit);
    if (inputs.size() > kKeptFrameBytes) inputs = {};
  }
}

void Guests::converse(core::Stream& stream) noexcept {
  core::Request request;
  core::Receipt refusal;
  try {
    serve(stream, request);
  } catch (const core::Json::exception& error) {
    refusal = {MVD_INVALID, 0, std::string("the hello is malformed: ") + error.what()};
  } catch (const std::exception& error) {
    refusal = {core::status_of(error), 0, error.what()};
  }
  try {
    // After these, the connection is gone or in the middle of a frame.
    if (refusal.status != MVD_UNAVAILABLE && refusal.status != MVD_TIMEOUT &&
        refusal.status != MVD_CANCELLED)
      core::write_reply(stream, request, refusal, {.seconds = 0});
  } catch (const std::exception&) {
    // It is not listening.
  }
}

// By the sockets, since a connection's thread may be waiting at a barrier.
void Guests::sweep() {
  const std::lock_guard sweeping(sweep_mutex_);
  std::vector<std::shared_ptr<Guest>> gone;
  {
    const std::lock_guard lock(mutex_);
    const Clock::time_point now = Clock::now();
    for (auto& [id, stay] : stays_) {
      for (auto& [number, lane] : stay.lanes) {
        if (is_open(lane.socket)) lane.seen = stay.seen = now;
        if (now - lane.seen > kOutputsLife) lane.ledger->free_outputs();
      }
    }
    std::erase_if(stays_, [&](const auto& entry) {
      const Stay& stay = entry.second;
      if (!closed_ && !stay.guest->has_ended() &&
          now - stay.seen < std::chrono::duration<double>(core::kGraceSeconds))
        return false;
      gone.push_back(stay.guest);
      return true;
    });
  }
  for (const std::shared_ptr<Guest>& guest : gone) guest->end();
}

void Guests::close() {
  closed_ = true;
  sweep();
}

}  // namespace mvd::daemon
