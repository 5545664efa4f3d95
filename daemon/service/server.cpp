#include "service/server.h"

#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/eventfd.h>

#include <cerrno>

#include "base/error.h"
#include "base/limits.h"
#include "service/expiry.h"

namespace mvd::daemon {
namespace {

using namespace std::chrono_literals;
using Clock = core::RunningClock;

// For a request to arrive whole, and for its reply to be taken.
constexpr double kPatienceSeconds = 30;
// How late a death is seen when the socket gives no hint of it.
constexpr std::chrono::milliseconds kSweepPeriod = 200ms;
// How long a job's daemon waits for whoever started it.
constexpr auto kFirstClientGrace = 10s;

core::Descriptor new_event() {
  return core::Descriptor(
      core::checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "create an eventfd"));
}

void send_if_heard(const core::Channel& channel, const core::Json& body) {
  try {
    channel.send({.body = body}, core::Wait({.seconds = 0}));
  } catch (const core::Error&) {
    // It is not listening.
  }
}

void send_error(const core::Channel& channel, mvd_status status, const std::string& message) {
  send_if_heard(channel, {{"status", status}, {"error", message}});
}

}  // namespace

void check_saved(const Service& service) {
  const std::vector<std::string> names = service.unsaved_names();
  if (names.empty()) return;
  core::fail(MVD_SYSTEM,
             "the daemon goes on, because changes to {} are saved nowhere; save them with mvd "
             "checkpoint DIR, or drop them with mvd stop --discard",
             listed_names(names));
}

void Stoppers::add(core::Descriptor socket, Wish wish) {
  const std::lock_guard lock(mutex_);
  sockets_.push_back(socket.release());
  const Wish earlier = wish_.value_or(Wish());
  wish_ = {wish.discards || earlier.discards, wish.forgets || earlier.forgets};
}

std::optional<Stoppers::Wish> Stoppers::wish() {
  const std::lock_guard lock(mutex_);
  return wish_;
}

void Stoppers::tell(const core::Json& outcome) {
  const std::lock_guard lock(mutex_);
  for (const int socket : sockets_)
    send_if_heard({core::Descriptor(dup(socket)), "the client"}, outcome);
}

void Stoppers::dismiss(const core::Json& refusal) {
  const std::lock_guard lock(mutex_);
  wish_.reset();
  for (const int socket : std::exchange(sockets_, {}))
    send_if_heard({core::Descriptor(socket), "the client"}, refusal);
}

Server::Server(Service& service, const Settings& settings, const Listener& listener,
               Stoppers& stoppers, JobGateways& gateways)
    : service_(service),
      settings_(settings),
      listener_(listener),
      stoppers_(stoppers),
      gateways_(gateways),
      wakeups_(new_event()),
      spare_(new_event()) {}

Server::~Server() { stopping_ = true; }

void Server::wake() const { eventfd_write(wakeups_.get(), 1); }

void Server::take_stop_request(core::Channel& channel, const control::Stop& wish,
                               const core::WaitLimit& limit) {
  // Saving, and reading a hogwild table for changes, take as long as they take.
  channel.send({}, core::Wait(limit));
  // Here first, where a refusal costs the workers nothing.
  if (!wish.discard && !settings_.has_state_folder) check_saved(service_);
  stoppers_.add(channel.release(), {wish.discard, wish.forget});
  stopping_ = true;
}

void Server::handle(core::Channel& channel) {
  const core::WaitLimit limit{kPatienceSeconds, &stopping_};
  try {
    const control::Request request =
        control::decode(channel.receive(core::kMaxRequestBytes, core::Wait(limit)).body);
    if (const auto* stop = request.as<control::Stop>())
      return take_stop_request(channel, *stop, limit);
    const auto* const listen = request.as<control::Listen>();
    // A resize marks tables stale and fresh again, so it must not overlap the last save.
    channel.send(
        listen != nullptr ? core::Message{gateways_.open(request.job.value_or(""), *listen)}
        : request.as<control::Resize>() != nullptr ? service_.answer_unless_stale(request, &channel)
                                                   : service_.answer(request, &channel),
        core::Wait(limit));
    shutdown(channel.fd(), SHUT_WR);  // our copies of the reply's descriptors are closed
  } catch (const core::Json::exception& error) {
    send_error(channel, MVD_INVALID, std::string("the request is malformed: ") + error.what());
  } catch (const std::exception& error) {
    // When we are stopping, we hang up, and the client asks whoever serves next.
    if (!stopping_) send_error(channel, core::status_of(error), error.what());
  }
}

void Server::accept_all() {
  const auto accept = [&] {
    return core::Descriptor(
        accept4(listener_.fd(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  };
  for (int batch = 0; batch < 64; ++batch) {  // bounded, so that a flood cannot stop the sweeps
    core::Descriptor socket = accept();
    const bool starved = !socket && (errno == EMFILE || errno == ENFILE);
    if (starved) {
      spare_ = core::Descriptor();
      socket = accept();
    }
    if (!socket) break;
    auto channel = std::make_shared<core::Channel>(std::move(socket), "the client");
    try {
      if (channel->peer_credentials().uid != geteuid()) {
        core::fail(MVD_SYSTEM, "the daemon serves only user {}", geteuid());
      }
      if (starved) core::fail(MVD_LIMIT, "the daemon has too many open files; raise ulimit -n");
      if (handlers_.size() >= core::kMaxOpenRequests) {
        core::fail(MVD_LIMIT, "the daemon has {} requests open, which is its limit",
                   handlers_.size());
      }
      std::list<Handler> started(1);
      started.front().thread = std::jthread([this, channel, &done = started.front().done] {
        handle(*channel);
        done = true;
        wake();
      });
      handlers_.splice(handlers_.end(), started);
    } catch (const std::exception& error) {
      spdlog::warn("refused a connection: {}", error.what());
      send_error(*channel, core::status_of(error), error.what());
    }
  }
  if (!spare_) spare_ = core::Descriptor(eventfd(0, EFD_CLOEXEC));
}

// True if a signal came.
bool Server::await_signal_or_event(int signals) const {
  std::vector<pollfd> watched = {
      {signals, POLLIN, 0}, {listener_.fd(), POLLIN, 0}, {wakeups_.get(), POLLIN, 0}};
  for (const int socket : service_.clients().sockets()) watched.push_back({socket, 0, 0});
  const std::chrono::milliseconds timeout = service_.clients().expects_death() ? 1ms : kSweepPeriod;
  poll(watched.data(), watched.size(), static_cast<int>(timeout.count()));
  eventfd_t ignored = 0;
  eventfd_read(wakeups_.get(), &ignored);
  return watched.front().revents != 0;
}

void Server::run(const Duties& duties) {
  const Clock::time_point started = Clock::now();
  Clock::time_point swept = started;
  const Expiry expiry(service_);
  while (!(await_signal_or_event(duties.signals) && duties.take_signal()) && !stopping_) {
    handlers_.remove_if([](const Handler& handler) { return handler.done.load(); });
    accept_all();
    const Clock::time_point now = Clock::now();
    const bool due = now - swept >= kSweepPeriod;
    service_.sweep(due ? Clients::Suspects::kEveryone : Clients::Suspects::kHungUp);
    if (due) {
      service_.free_unused();
      gateways_.close_unused();
      duties.tend();
      swept = now;
    }
    const bool has_waited_in_vain =
        settings_.is_of_job && !service_.has_had_client() && now - started > kFirstClientGrace;
    if (handlers_.empty() && (has_waited_in_vain || service_.is_job_over())) return;
  }
}

}  // namespace mvd::daemon
