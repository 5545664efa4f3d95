#include "transport/stream.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <optional>

#include "base/error.h"
#include "base/scope_exit.h"

namespace mvd::core {
namespace {

// A connection to a machine that has gone ends after so long, whether or not it is idle.
constexpr int kSilentMilliseconds = 60'000;
constexpr int kIdleSeconds = 10;
constexpr int kProbeSeconds = 5;

constexpr std::chrono::microseconds kQuickWait{200};  // as long as yield_until() polls

template <class T>
void set_option(int socket, int level, int option, T value) {
  setsockopt(socket, level, option, &value, sizeof value);
}

// Zero, or why not.
int connect_socket(int socket, const addrinfo& address, const Wait& wait) {
  if (connect(socket, address.ai_addr, address.ai_addrlen) == 0) return 0;
  if (errno != EINPROGRESS) return errno;
  if (!wait.until_ready(socket, POLLOUT)) return ETIMEDOUT;
  int error = 0;
  socklen_t size = sizeof error;
  getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &size);
  return error;
}

}  // namespace

Descriptor connect_to_host(const HostPort& where, const WaitLimit& limit) {
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int fault =
          getaddrinfo(where.host.c_str(), std::to_string(where.port).c_str(), &wanted, &found)) {
    fail(MVD_UNAVAILABLE, "no daemon answers at {}: {}", where.text(), gai_strerror(fault));
  }
  const ScopeExit free_found([&] { freeaddrinfo(found); });
  int error = 0;
  WaitLimit share = limit;
  for (const addrinfo* address = found; address != nullptr; address = address->ai_next) {
    Descriptor socket(::socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (address->ai_next != nullptr) share.seconds /= 2;  // the rest is for the other addresses
    error = socket ? connect_socket(socket.get(), *address, Wait(share)) : errno;
    if (error == 0) return socket;
  }
  fail(error == ETIMEDOUT ? MVD_TIMEOUT : MVD_UNAVAILABLE, "no daemon answers at {}: {}",
       where.text(), std::generic_category().message(error));
}

// Reads block, since a poll before each would cost a system call.
Stream::Stream(Descriptor socket, std::string peer, double slice_seconds)
    : socket_(std::move(socket)), peer_(std::move(peer)) {
  const auto microseconds = static_cast<long>(slice_seconds * 1e6);
  checked(fcntl(fd(), F_SETFL, 0), "set up a socket");
  set_option(fd(), SOL_SOCKET, SO_RCVTIMEO,
             timeval{microseconds / 1'000'000, microseconds % 1'000'000});
  set_option(fd(), IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(fd(), SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(fd(), IPPROTO_TCP, TCP_KEEPIDLE, kIdleSeconds);
  set_option(fd(), IPPROTO_TCP, TCP_USER_TIMEOUT, kSilentMilliseconds);
  set_option(fd(), IPPROTO_TCP, TCP_KEEPINTVL, kProbeSeconds);
}

void Stream::report_end(int error_number) const {
  if (error_number == 0) fail(MVD_UNAVAILABLE, "{} hung up", peer_);
  fail(MVD_UNAVAILABLE, "the connection to {} broke: {}", peer_,
       std::generic_category().message(error_number));
}

void Stream::report_silence(const WaitLimit& limit) const {
  fail(MVD_TIMEOUT, "{} did not answer within {} s", peer_, limit.seconds);
}

void Stream::write(std::span<iovec> parts, const WaitLimit& limit,
                   const std::function<void()>& take_input) {
  while (!parts.empty()) {
    msghdr message{};
    message.msg_iov = parts.data();
    message.msg_iovlen = parts.size();
    const ssize_t sent = sendmsg(fd(), &message, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent < 0 && errno != EAGAIN && errno != EINTR) report_end(errno);
    if (sent < 0) {
      if (!Wait(limit).until_ready(fd(), take_input ? POLLOUT | POLLIN : POLLOUT))
        report_silence(limit);
      if (take_input && Wait({.seconds = 0}).until_ready(fd(), POLLIN)) take_input();
      continue;
    }
    auto done = static_cast<std::size_t>(sent);
    for (; !parts.empty() && done >= parts[0].iov_len; parts = parts.subspan(1))
      done -= parts[0].iov_len;
    if (done > 0)
      parts[0] = {static_cast<char*>(parts[0].iov_base) + done, parts[0].iov_len - done};
  }
}

// Waking a thread costs more than a small round trip, so it polls first, for as long as the other
// end keeps being quick.
ssize_t Stream::receive(msghdr& message) {
  const auto start = std::chrono::steady_clock::now();
  ssize_t got = -1;
  const auto has_news = [&] {
    got = recvmsg(fd(), &message, MSG_DONTWAIT);
    return got >= 0 || errno != EAGAIN;
  };
  if (is_peer_quick_ && yield_until(has_news)) return got;
  got = recvmsg(fd(), &message, 0);
  is_peer_quick_ = std::chrono::steady_clock::now() - start < kQuickWait;
  return got;
}

void Stream::read(std::span<std::byte> bytes, const WaitLimit& limit) {
  const std::size_t known = std::min(bytes.size(), ahead_end_ - ahead_begin_);
  std::copy_n(ahead_.data() + ahead_begin_, known, bytes.data());
  ahead_begin_ += known;
  bytes = bytes.subspan(known);
  for (std::optional<Wait> silence; !bytes.empty();) {
    std::array<iovec, 2> parts = {{{bytes.data(), bytes.size()}, {ahead_.data(), ahead_.size()}}};
    msghdr message{};
    message.msg_iov = parts.data();
    message.msg_iovlen = parts.size();
    const ssize_t got = receive(message);
    if (got == 0) report_end(0);
    if (got < 0) {
      if (errno != EAGAIN && errno != EINTR) report_end(errno);
      if ((silence ? *silence : silence.emplace(limit)).expired()) report_silence(limit);
      continue;
    }
    silence.reset();
    const std::size_t wanted = std::min(bytes.size(), static_cast<std::size_t>(got));
    ahead_begin_ = 0;
    ahead_end_ = static_cast<std::size_t>(got) - wanted;
    bytes = bytes.subspan(wanted);
  }
}

}  // namespace mvd::core
