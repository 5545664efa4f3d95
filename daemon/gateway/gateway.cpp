#include "gateway/gateway.h"

#include <spdlog/spdlog.h>

#include <utility>  // which Asio 1.74 needs and leaves out

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/host_name.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/steady_timer.hpp>

#include <list>
#include <set>
#include <thread>

#include "base/running_clock.h"
#include "gateway/remote_clients.h"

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

// A name may stand for several addresses, of which some may not be this machine's.
std::list<tcp::acceptor> listen_at(asio::io_context& io, core::HostPort& where) {
  Fault fault;
  std::list<tcp::acceptor> acceptors;
  std::set<asio::ip::address> tried;
  for (const auto& found :
       tcp::resolver(io).resolve(where.host, "", tcp::resolver::passive, fault)) {
    const tcp::endpoint endpoint(found.endpoint().address(), where.port);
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
  core::RunningClock::time_point deadline = core::RunningClock::now() + kTimeToProve;
  core::Challenge ours = core::Challenge::fresh();
  struct {
    core::Challenge challenge;
    core::Digest proof;
  } theirs{};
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
    for (tcp::acceptor& acceptor : acceptors_) paused_.push_back(&acceptor);
    sweep();
    thread_ = std::jthread([this] { run(); });
  }

  ~Running() {
    io_.stop();
    thread_.join();
    acceptors_.clear();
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
      challenge(std::make_shared<Handshake>(Handshake{std::move(socket)}));
    });
  }

  // The oldest handshake makes room, so that idle ones cannot keep a client out.
  void challenge(const std::shared_ptr<Handshake>& handshake) {
    if (handshakes_.size() >= core::kMaxHandshakes) dismiss_oldest();
    handshakes_.push_back(handshake);
    send_now(*handshake, handshake->ours);
    asio::async_read(handshake->socket, asio::buffer(&handshake->theirs, sizeof handshake->theirs),
                     [this, handshake](const Fault& fault, std::size_t /*bytes*/) {
                       handshakes_.remove(handshake);
                       if (!fault && handshake->socket.is_open()) judge(*handshake);
                     });
  }

  void dismiss_oldest() {
    Fault ignored;
    handshakes_.front()->socket.close(ignored);
    handshakes_.pop_front();
  }

  // A new socket has room for so little.
  static void send_now(Handshake& handshake, const auto& value) {
    send(handshake.socket.native_handle(), &value, sizeof value, MSG_NOSIGNAL | MSG_DONTWAIT);
  }

  void judge(Handshake& handshake) {
    using Side = core::Token::Side;
    const auto& [theirs, proof] = handshake.theirs;
    if (!theirs.is_of_our_protocol()) return;
    if (!token.is_proof(proof, Side::kClient, handshake.ours, theirs))
      return send_now(handshake, core::Digest{});
    send_now(handshake, token.proof(Side::kDaemon, handshake.ours, theirs));
    std::list<Handler> started;
    Handler& handler = started.emplace_back(core::Descriptor(handshake.socket.release()));
    if (handlers_.size() >= core::kMaxConnections) {
      const std::string reason =
          fmt::format("it has {} connections, which is its limit", handlers_.size());
      return core::write_reply(handler.stream, {}, {MVD_LIMIT, 0, reason}, {.seconds = 0});
    }
    handler.thread = std::jthread([this, &handler] {
      clients_.handle(handler.stream);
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
const core::Token& Gateway::token() const { return running_->token; }
bool Gateway::has_clients() const { return running_->has_clients(); }

}  // namespace mvd::daemon
