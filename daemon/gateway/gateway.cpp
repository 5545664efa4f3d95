#include "gateway/gateway.h"

#include <spdlog/spdlog.h>

#include <utility>  // which Asio 1.74 needs and leaves out

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/host_name.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>

#include <list>
#include <set>
#include <thread>

#include "base/running_clock.h"
#include "gateway/remote_clients.h"
#include "transport/interfaces.h"

namespace mvd::daemon {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using Fault = boost::system::error_code;

constexpr std::chrono::seconds kTimeToProve{5};
constexpr std::chrono::milliseconds kClientSweepPeriod{100};
// Connections' threads sleep for longer, and count on the sweep to keep the clock going.
static_assert(kClientSweepPeriod < core::RunningClock::kLongestGap);
constexpr double kIdleSliceSeconds = 5;
constexpr double kSecondsForFarewells = 0.2;

// A name may stand for several addresses, of which some may not be this machine's.
std::vector<asio::ip::address> addresses_for(asio::io_context& io, const std::string& host,
                                             Fault& fault) {
  std::vector<asio::ip::address> all;
  for (const auto& found : tcp::resolver(io).resolve(host, "", tcp::resolver::passive, fault))
    all.push_back(found.endpoint().address());
  // Debian has a machine's own name stand for 127.0.1.1, which no other machine can reach.
  if (core::is_own_name(host) && std::ranges::all_of(all, &asio::ip::address::is_loopback)) {
    for (const std::string& own : core::network_addresses())
      all.push_back(asio::ip::make_address(own));
  }
  return all;
}

std::list<tcp::acceptor> listen_at(asio::io_context& io, core::HostPort& where) {
  Fault fault;
  std::list<tcp::acceptor> acceptors;
  std::set<asio::ip::address> tried;
  for (const asio::ip::address& found : addresses_for(io, where.host, fault)) {
    const tcp::endpoint endpoint(found, where.port);
    if (!tried.insert(endpoint.address()).second) continue;
    tcp::acceptor acceptor(io);
    acceptor.open(endpoint.protocol(), fault);
    if (!fault) acceptor.set_option(tcp::acceptor::reuse_address(true), fault);
    if (!fault) acceptor.bind(endpoint, fault);
    if (!fault) acceptor.listen(tcp::acceptor::max_listen_connections, fault);
    if (fault == asio::error::address_in_use)
      core::fail(MVD_CONFLICT, "cannot listen at {}: the port is in use", where.text());
    if (fault) continue;
    where.port = acceptor.local_endpoint().port();
    acceptors.push_back(std::move(acceptor));
  }
  if (acceptors.empty())
    core::fail(MVD_SYSTEM, "cannot listen at {}: {}", where.text(), fault.message());
  return acceptors;
}

}  // namespace

// A connection that has yet to prove that it has the token.
struct Handshake {
  tcp::socket socket;
  std::unique_ptr<core::Tls> tls;
  core::RunningClock::time_point deadline = core::RunningClock::now() + kTimeToProve;
};

struct Handler {
  explicit Handler(core::Descriptor socket)
      : stream(std::move(socket), "the client", kIdleSliceSeconds) {}

  core::Stream stream;
  std::atomic<bool> done = false;
  std::jthread thread;
};

class Gateway::Running {
 public:
  Running(Service& service, core::HostPort where, core::Token secret)
      : address(std::move(where)),
        token(std::move(secret)),
        acceptors_(listen_at(io_, address)),
        clients_(service, fmt::format("{} {} {}", asio::ip::host_name(), address.text(),
                                      service.socket_path())) {
    for (tcp::acceptor& acceptor : acceptors_) {
      paused_.push_back(&acceptor);
      bound.push_back(acceptor.local_endpoint().address().to_string());
    }
    sweep();
    thread_ = std::jthread([this] { run(); });
  }

  ~Running() {
    io_.stop();
    thread_.join();
    acceptors_.clear();
    clients_.stop_serving();
    for (const Handler& each : handlers_) shutdown(each.stream.fd(), SHUT_RD);
    const auto is_done = [](const Handler& each) { return each.done.load(); };
    for (core::Wait wait({kSecondsForFarewells});
         !std::ranges::all_of(handlers_, is_done) && !wait.expired();)
      wait.back_off();
    for (const Handler& each : handlers_) shutdown(each.stream.fd(), SHUT_RDWR);
    try {
      clients_.close();
    } catch (const std::exception& error) {
      spdlog::warn("cannot end the remote clients: {}", error.what());
    }
  }

  [[nodiscard]] bool has_clients() { return !clients_.empty(); }

  core::HostPort address;
  const core::Token token;
  std::vector<std::string> bound;

 private:
  void run() {
    while (!io_.stopped()) {
      try {
        io_.run();
      } catch (const std::exception& error) {
        spdlog::warn("dropped a connection: {}", error.what());
      }
    }
  }

  // After a fault, such as having no descriptor left, the next sweep goes on.
  void accept(
      tcp::acceptor& acceptor) {  // NOLINT(misc-no-recursion): it only asks for a later call
    acceptor.async_accept([this, &acceptor](const Fault& fault, tcp::socket socket) {
      if (fault) return paused_.push_back(&acceptor);
      accept(acceptor);
      begin_handshake(std::move(socket));
    });
  }

  // The oldest handshake makes room, so that idle ones cannot keep a client out.
  void begin_handshake(tcp::socket socket) {
    if (handshakes_.size() >= core::kMaxHandshakes) dismiss_oldest();
    auto tls = std::make_unique<core::Tls>(token, core::Tls::Side::kDaemon, "the client");
    const auto handshake =
        std::make_shared<Handshake>(Handshake{std::move(socket), std::move(tls)});
    handshakes_.push_back(handshake);
    go_on(handshake);
  }

  // NOLINTNEXTLINE(misc-no-recursion): it only asks for a later call
  void go_on(const std::shared_ptr<Handshake>& handshake) {
    bool is_proven = false;
    try {
      is_proven = handshake->tls->try_handshake(handshake->socket.native_handle());
    } catch (const core::Error&) {
      // The client has been told, and anyone can cause it, so it is not for the log.
      handshakes_.remove(handshake);
      return;
    }
    if (is_proven) {
      handshakes_.remove(handshake);
      return admit(*handshake);
    }
    handshake->socket.async_wait(tcp::socket::wait_read, [this, handshake](const Fault& fault) {
      if (!fault && handshake->socket.is_open()) go_on(handshake);
    });
  }

  void dismiss_oldest() {
    Fault ignored;
    handshakes_.front()->socket.close(ignored);
    handshakes_.pop_front();
  }

  void admit(Handshake& handshake) {
    std::list<Handler> started;
    Handler& handler = started.emplace_back(core::Descriptor(handshake.socket.release()));
    handler.stream.secure(std::move(handshake.tls));
    if (handlers_.size() >= core::kMaxConnections) {
      const std::string reason =
          fmt::format("it has {} connections, which is its limit", handlers_.size());
      return core::write_reply(handler.stream, {}, {MVD_LIMIT, 0, reason}, {.seconds = 0});
    }
    handler.thread = std::jthread([this, &handler] {
      clients_.handle(handler.stream);
      shutdown(handler.stream.fd(),
               SHUT_WR);  // so that a client whose frame was damaged repeats it
      handler.done = true;
    });
    handlers_.splice(handlers_.end(), started);
  }

  void sweep() {  // NOLINT(misc-no-recursion): it only asks for a later call
    timer_.expires_after(kClientSweepPeriod);
    timer_.async_wait([this](const Fault& /*never*/) { sweep(); });
    for (tcp::acceptor* acceptor : std::exchange(paused_, {})) accept(*acceptor);
    while (!handshakes_.empty() && handshakes_.front()->deadline < core::RunningClock::now())
      dismiss_oldest();
    handlers_.remove_if([](const Handler& each) { return each.done.load(); });
    clients_.sweep();
  }

  asio::io_context io_{1};
  std::list<tcp::acceptor> acceptors_;
  std::vector<tcp::acceptor*> paused_;
  asio::steady_timer timer_{io_};
  std::list<std::shared_ptr<Handshake>> handshakes_;
  RemoteClients clients_;
  std::list<Handler> handlers_;
  std::jthread thread_;
};

Gateway::Gateway(Service& service, const core::HostPort& where, core::Token token)
    : running_(std::make_unique<Running>(service, where, std::move(token))) {}
Gateway::~Gateway() = default;

const core::HostPort& Gateway::address() const { return running_->address; }
const std::vector<std::string>& Gateway::bound() const { return running_->bound; }
const core::Token& Gateway::token() const { return running_->token; }
bool Gateway::has_clients() const { return running_->has_clients(); }

}  // namespace mvd::daemon
