#include "transport/remote_link.h"

#include <pthread.h>

#include <set>

#include "base/text.h"
#include "transport/exchange.h"
#include "transport/frames.h"

namespace mvd::core {
namespace {

constexpr double kCancelSliceSeconds = 0.02;
constexpr double kTellSeconds = 1;

// Never destroyed, since a program may close its session from a destructor of its own.
struct ConnectionSockets {
  static ConnectionSockets& of_process() {
    static ConnectionSockets* const sockets = [] {
      pthread_atfork([] { of_process().mutex.lock(); }, [] { of_process().mutex.unlock(); },
                     [] {
                       for (const int socket : std::exchange(of_process().open, {})) close(socket);
                       of_process().mutex.unlock();
                     });
      return new ConnectionSockets;
    }();
    return *sockets;
  }

  std::mutex mutex;
  std::set<int> open;
};

Json parse_answer(const Reply& reply, const std::string& peer) {
  Json body = Json::parse(reply.text, nullptr, false);
  if (!body.is_object()) fail(MVD_INVALID, "{} sent a message that is not JSON", peer);
  return body;
}

}  // namespace

Connection::Connection() : number_(random_number()) {}

Stream& Connection::connect(Descriptor socket, std::string peer) {
  disconnect();
  ConnectionSockets& sockets = ConnectionSockets::of_process();
  const std::lock_guard lock(sockets.mutex);
  stream_.emplace(std::move(socket), std::move(peer), kCancelSliceSeconds);
  sockets.open.insert(stream_->fd());
  return *stream_;
}

void Connection::disconnect() {
  if (!stream_) return;
  stream_->drop_tls();  // which takes a lock that a fork takes too
  ConnectionSockets& sockets = ConnectionSockets::of_process();
  const std::lock_guard lock(sockets.mutex);
  sockets.open.erase(stream_->fd());
  stream_.reset();
}

// One process's standing with the daemon, where it is a client.
struct RemoteLink::ProcessState {
  std::optional<Json> welcome;
  std::mutex mutex;  // guards the rest
  std::vector<std::unique_ptr<Connection>> idle;
  std::unique_ptr<Connection> abandoned;
  bool is_in_doubt = false;  // the latest call came to no answer
};

RemoteLink::RemoteLink(HostPort where, Token token, control::Hello hello, const WaitLimit& limit)
    : where_(std::move(where)),
      name_("the daemon at " + where_.text()),
      token_(std::move(token)),
      hello_(std::move(hello)) {
  welcome_ = *state(limit).welcome;
  hello_.instance = welcome_.at("instance");
}

RemoteLink::~RemoteLink() { tell({.op = Op::kFarewell}); }

// A handshake that was damaged looks like a wrong token. Once the token has worked, that is
// likelier.
Stream& RemoteLink::open_stream(Connection& connection, const WaitLimit& limit) const {
  constexpr int kTriesAtFirst = 5;
  for (int tries = 1;; ++tries) {
    Stream& stream = connection.connect(connect_to_host(where_, limit), name_);
    try {
      stream.shake_hands(token_, limit);
      return stream;
    } catch (const Tls::Unproven& error) {
      if (!welcome_.is_null()) throw Error(MVD_UNAVAILABLE, error.what());
      if (tries == kTriesAtFirst) throw;
    } catch (const Error& error) {
      if (error.status() != MVD_UNAVAILABLE || tries == kTriesAtFirst) throw;
    }
  }
}

Json RemoteLink::connect(Connection& connection, control::Connect greeting,
                         const WaitLimit& limit) const {
  greeting.connection = connection.number();
  greeting.sent = connection.sequence();
  const std::string text = control::encode(greeting).dump();
  try {
    Stream& stream = open_stream(connection, limit);
    const Frame frame{0, {.op = Op::kHello, .parts = {Part::text(text)}}};
    write_request(stream, frame, limit);
    const Reply reply = read_reply(stream, frame, limit);
    if (reply.status == MVD_STALE) has_ended_ = true;
    if (reply.status != MVD_OK) fail(reply.status, "{}: {}", name_, reply.text);
    return parse_answer(reply, name_);
  } catch (...) {
    connection.disconnect();
    throw;
  }
}

RemoteLink::ProcessState& RemoteLink::state(const WaitLimit& limit) {
  if (ProcessState* const known = state_.find()) return *known;
  ProcessState& installed = state_.get([&] {
    auto made = std::make_unique<ProcessState>();
    control::Connect greeting{.hello = hello_, .parent = ancestor_};
    greeting.hello.pid = getpid();
    made->welcome = connect(*made->idle.emplace_back(std::make_unique<Connection>()),
                            std::move(greeting), limit);
    return made;
  });
  ancestor_ = installed.welcome->at("client").get<std::uint64_t>();
  return installed;
}

void RemoteLink::reconnect(Connection& connection, const WaitLimit& limit) {
  connect(connection,
          {.hello = hello_, .client = state(limit).welcome->at("client").get<std::uint64_t>()},
          limit);
}

std::unique_ptr<Connection> RemoteLink::lease(const WaitLimit& limit) {
  ProcessState& own = state(limit);
  const std::lock_guard lock(own.mutex);
  if (own.idle.empty()) return std::make_unique<Connection>();
  std::unique_ptr<Connection> connection = std::move(own.idle.back());
  own.idle.pop_back();
  return connection;
}

void RemoteLink::give_back(std::unique_ptr<Connection> connection) {
  ProcessState& own = *state_.find();
  const std::lock_guard lock(own.mutex);
  own.idle.push_back(std::move(connection));
  own.abandoned.reset();
  own.is_in_doubt = false;
}

void RemoteLink::abandon(std::unique_ptr<Connection> connection) {
  ProcessState& own = *state_.find();
  const std::lock_guard lock(own.mutex);
  if (connection->is_connected()) own.abandoned = std::move(connection);
  own.is_in_doubt = true;
}

// The daemon drops a connection whose replies we do not take, and us with it if we have no other.
void RemoteLink::replace(std::unique_ptr<Connection> connection) {
  ProcessState& own = *state_.find();
  {
    const std::lock_guard lock(own.mutex);
    if (connection->is_connected()) own.abandoned = std::move(connection);
  }
  tell({.op = Op::kRelease});
}

Reply RemoteLink::call(const Request& request, const WaitLimit& limit) {
  Reply result;
  Exchange exchange(limit);
  exchange.post(*this, request, [&](Reply& reply) { result = std::move(reply); });
  exchange.finish();
  return result;
}

// Once more at most, if the connection breaks: the daemon drops all that it keeps for us when we
// are gone.
void RemoteLink::tell(const Request& request) noexcept {
  ProcessState* const own = state_.find();
  if (own == nullptr) return;
  std::unique_ptr<Connection> connection;
  try {
    const WaitLimit limit{kTellSeconds};
    // Other ranks wait to hear of a seat. The rest is not worth a wait for a silent daemon.
    const bool is_urgent = request.op == Op::kLeave || request.op == Op::kInterrupt;
    if (const std::lock_guard lock(own->mutex); !is_urgent && own->is_in_doubt && own->idle.empty())
      return;
    connection = lease(limit);
    const Frame frame{connection->next_sequence(), request};
    const auto send = [&] {
      if (!connection->is_connected()) reconnect(*connection, limit);
      write_request(connection->stream(), frame, limit);
      read_reply(connection->stream(), frame, limit);
    };
    try {
      send();
    } catch (const Error& error) {
      if (error.status() != MVD_UNAVAILABLE) throw;
      note_error(error);
      connection->disconnect();
      send();
    }
    give_back(std::move(connection));
  } catch (const std::exception&) {
    if (connection) abandon(std::move(connection));
  }
}

void RemoteLink::note_error(const Error& error) {
  if (dynamic_cast<const Farewell*>(&error) != nullptr) has_said_farewell_ = true;
}

Message RemoteLink::ask(control::Request request, const WaitLimit& limit) {
  request.id = random_token();
  const std::string text =
      control::encode(request).dump(-1, ' ', false, Json::error_handler_t::replace);
  const Reply reply = call({.op = Op::kAsk, .parts = {Part::text(text)}}, limit);
  Message answer{parse_answer(reply, name_)};
  if (reply.number != 0)
    answer.remote = std::make_shared<RemoteHandle>(shared_from_this(), reply.number);
  return answer;
}

}  // namespace mvd::core
