#include "net/remote_link.h"

#include <pthread.h>

#include <set>

#include "base/error.h"
#include "net/codec.h"
#include "net/exchange.h"

namespace mvd::core {
namespace {

constexpr double kCancelSliceSeconds = 0.02;
constexpr double kTellSeconds = 1;

// Never destroyed, since a program may close its session from a destructor of its own.
struct LaneSockets {
  static LaneSockets& of_process() {
    static LaneSockets* const sockets = [] {
      pthread_atfork([] { of_process().mutex.lock(); }, [] { of_process().mutex.unlock(); },
                     [] {
                       for (const int socket : std::exchange(of_process().open, {})) close(socket);
                       of_process().mutex.unlock();
                     });
      return new LaneSockets;
    }();
    return *sockets;
  }

  std::mutex mutex;
  std::set<int> open;
};

Json parse_answer(const Receipt& receipt, const std::string& peer) {
  Json body = Json::parse(receipt.text, nullptr, false);
  if (!body.is_object()) fail(MVD_INVALID, "{} sent a message that is not JSON", peer);
  return body;
}

}  // namespace

Stream& Lane::connect(Descriptor socket, std::string peer) {
  disconnect();
  LaneSockets& sockets = LaneSockets::of_process();
  const std::lock_guard lock(sockets.mutex);
  stream_.emplace(std::move(socket), std::move(peer), kCancelSliceSeconds);
  sockets.open.insert(stream_->fd());
  return *stream_;
}

void Lane::disconnect() {
  if (!stream_) return;
  LaneSockets& sockets = LaneSockets::of_process();
  const std::lock_guard lock(sockets.mutex);
  sockets.open.erase(stream_->fd());
  stream_.reset();
}

// One process's standing with the daemon, where it is a guest.
struct RemoteLink::Standing {
  std::optional<Json> welcome;
  std::mutex mutex;  // guards the rest
  std::vector<std::unique_ptr<Lane>> idle;
  std::unique_ptr<Lane> abandoned;
  std::uint64_t lanes = 1;
  bool is_in_doubt = false;  // the latest call came to no answer
};

RemoteLink::RemoteLink(HostPort where, Token token, Json hello, const WaitLimit& limit)
    : where_(std::move(where)),
      name_("the daemon at " + where_.text()),
      token_(std::move(token)),
      hello_(std::move(hello)) {
  welcome_ = *standing(limit).welcome;
  hello_["instance"] = welcome_.at("instance");
}

RemoteLink::~RemoteLink() { tell({.op = Op::kFarewell}); }

void RemoteLink::prove_token(Stream& stream, const WaitLimit& limit) const {
  const auto theirs = stream.read_value<Challenge>(limit);
  if (theirs.magic != kRemoteMagic) fail(MVD_MISMATCH, "{} does not speak mvd's protocol", name_);
  if (theirs.version != kRemoteVersion) {
    fail(MVD_MISMATCH,
         "{} speaks protocol version {}, not {}; use the same release of mvd for both", name_,
         theirs.version, kRemoteVersion);
  }
  const Challenge ours = Challenge::fresh();
  stream.write_value(std::pair(ours, token_.proof(Token::Side::kClient, theirs, ours)), limit);
  if (!token_.is_proof(stream.read_value<Digest>(limit), Token::Side::kDaemon, theirs, ours)) {
    fail(MVD_MISMATCH, "{} does not have {}; give both the same MVD_TOKEN_FILE", name_,
         token_.source());
  }
}

Json RemoteLink::connect(Lane& lane, Json hello, const WaitLimit& limit) const {
  hello.update(hello_);
  hello["lane"] = lane.number();
  const std::string text = hello.dump();
  try {
    Stream& stream = lane.connect(connect_to_host(where_, limit), name_);
    prove_token(stream, limit);
    const Request request{0, {.op = Op::kHello, .parts = {Part::text(text)}}};
    write_request(stream, request, limit);
    const Receipt receipt = read_reply(stream, request, limit);
    if (receipt.status == MVD_STALE) has_ended_ = true;
    if (receipt.status != MVD_OK) fail(receipt.status, "{}: {}", name_, receipt.text);
    return parse_answer(receipt, name_);
  } catch (...) {
    lane.disconnect();
    throw;
  }
}

RemoteLink::Standing& RemoteLink::standing(const WaitLimit& limit) {
  if (Standing* const known = standing_.find()) return *known;
  Standing& installed = standing_.get([&] {
    auto made = std::make_unique<Standing>();
    made->welcome = connect(*made->idle.emplace_back(std::make_unique<Lane>(0)),
                            {{"pid", getpid()}, {"parent", ancestor_.load()}}, limit);
    return made;
  });
  ancestor_ = installed.welcome->at("guest").get<std::uint64_t>();
  return installed;
}

void RemoteLink::reconnect(Lane& lane, const WaitLimit& limit) {
  connect(lane, {{"guest", standing(limit).welcome->at("guest")}}, limit);
}

std::unique_ptr<Lane> RemoteLink::lease(const WaitLimit& limit) {
  Standing& own = standing(limit);
  const std::lock_guard lock(own.mutex);
  if (own.idle.empty()) return std::make_unique<Lane>(own.lanes++);
  std::unique_ptr<Lane> lane = std::move(own.idle.back());
  own.idle.pop_back();
  return lane;
}

void RemoteLink::give_back(std::unique_ptr<Lane> lane) {
  Standing& own = *standing_.find();
  const std::lock_guard lock(own.mutex);
  own.idle.push_back(std::move(lane));
  own.abandoned.reset();
  own.is_in_doubt = false;
}

void RemoteLink::abandon(std::unique_ptr<Lane> lane) {
  Standing& own = *standing_.find();
  const std::lock_guard lock(own.mutex);
  if (lane->is_connected()) own.abandoned = std::move(lane);
  own.is_in_doubt = true;
}

// The daemon drops a lane whose replies we do not take, and us with it if we have no other.
void RemoteLink::replace(std::unique_ptr<Lane> lane) {
  Standing& own = *standing_.find();
  {
    const std::lock_guard lock(own.mutex);
    if (lane->is_connected()) own.abandoned = std::move(lane);
  }
  tell({.op = Op::kRelease});
}

Receipt RemoteLink::call(const Errand& errand, const WaitLimit& limit) {
  Receipt result;
  Exchange exchange(limit);
  exchange.post(*this, errand, [&](Receipt& receipt) { result = std::move(receipt); });
  exchange.finish();
  return result;
}

// One try on a lane that is there: the daemon drops all that it keeps for us when we are gone.
void RemoteLink::tell(const Errand& errand) noexcept {
  Standing* const own = standing_.find();
  if (own == nullptr) return;
  std::unique_ptr<Lane> lane;
  try {
    const WaitLimit limit{kTellSeconds};
    // Other ranks wait to hear of a seat. The rest is not worth a wait for a silent daemon.
    const bool is_urgent = errand.op == Op::kLeave || errand.op == Op::kInterrupt;
    if (const std::lock_guard lock(own->mutex); !is_urgent && own->is_in_doubt && own->idle.empty())
      return;
    lane = lease(limit);
    if (!lane->is_connected()) reconnect(*lane, limit);
    const Request request{lane->next_sequence(), errand};
    write_request(lane->stream(), request, limit);
    read_reply(lane->stream(), request, limit);
    give_back(std::move(lane));
  } catch (const std::exception&) {
    if (lane) abandon(std::move(lane));
  }
}

Message RemoteLink::ask(const Json& request, const WaitLimit& limit) {
  const std::string text = request.dump(-1, ' ', false, Json::error_handler_t::replace);
  const Receipt receipt = call({.op = Op::kAsk, .parts = {Part::text(text)}}, limit);
  Message reply;
  if (receipt.number != 0)
    reply.remote = std::make_shared<RemoteHandle>(shared_from_this(), receipt.number);
  reply.body = parse_answer(receipt, name_);
  return reply;
}

}  // namespace mvd::core
