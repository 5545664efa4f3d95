#include "transport/channel.h"

#include <poll.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "base/error.h"

namespace mvd::core {
namespace {

struct FrameHeader {
  std::uint32_t magic = kProtocolMagic;
  std::uint32_t version = kProtocolVersion;
  std::uint32_t bytes = 0;
};

constexpr std::size_t kMostDescriptors = 2;

// A msghdr over one buffer, with room for descriptors.
struct Packet {
  Packet(char* data, std::size_t size) : part{data, size} {
    header.msg_iov = &part;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }

  void attach(std::span<const Descriptor> descriptors) {
    cmsghdr* rights = CMSG_FIRSTHDR(&header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(descriptors.size() * sizeof(int));
    auto* numbers = reinterpret_cast<int*>(CMSG_DATA(rights));
    for (const Descriptor& descriptor : descriptors) *numbers++ = descriptor.get();
    header.msg_controllen = descriptors.empty() ? 0 : CMSG_SPACE(descriptors.size() * sizeof(int));
  }

  void detach(std::vector<Descriptor>& descriptors) {
    const cmsghdr* rights = CMSG_FIRSTHDR(&header);
    if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) return;
    const auto* numbers = reinterpret_cast<const int*>(CMSG_DATA(rights));
    for (std::size_t i = 0; i < (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int); ++i) {
      descriptors.emplace_back(numbers[i]);
    }
  }

  iovec part;
  msghdr header{};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMostDescriptors * sizeof(int))> control{};
};

bool must_retry() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

void Channel::await(short events, const Wait& wait) const {
  if (!wait.until_ready(fd(), events)) {
    fail(MVD_TIMEOUT, "{} did not answer within {} s", peer_, wait.seconds());
  }
}

void Channel::await_input(const Wait& wait) const { await(POLLIN, wait); }

void Channel::send(const Message& message, const Wait& wait) const {
  std::string frame = message.body.dump(-1, ' ', false, Json::error_handler_t::replace);
  const FrameHeader header{.bytes = static_cast<std::uint32_t>(frame.size())};
  frame.insert(0, reinterpret_cast<const char*>(&header), sizeof header);
  for (std::size_t done = 0; done < frame.size();) {
    Packet packet(frame.data() + done, frame.size() - done);
    packet.attach(done == 0 ? std::span(message.descriptors) : std::span<const Descriptor>());
    const ssize_t sent = sendmsg(fd(), &packet.header, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent >= 0) {
      done += static_cast<std::size_t>(sent);
    } else if (must_retry()) {
      await(POLLOUT, wait);
    } else if (errno == EPIPE || errno == ECONNRESET) {
      fail(MVD_UNAVAILABLE, "{} hung up", peer_);
    } else {
      fail_system(errno, "write to " + peer_);
    }
  }
}

void Channel::read(std::span<char> bytes, std::vector<Descriptor>& descriptors,
                   const Wait& wait) const {
  while (!bytes.empty()) {
    Packet packet(bytes.data(), bytes.size());
    const ssize_t got = recvmsg(fd(), &packet.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (got < 0 && must_retry()) {
      await(POLLIN, wait);
      continue;
    }
    if (got <= 0) fail(MVD_UNAVAILABLE, "{} hung up", peer_);
    packet.detach(descriptors);
    if ((packet.header.msg_flags & MSG_CTRUNC) != 0 || descriptors.size() > kMostDescriptors) {
      fail(MVD_LIMIT, "cannot take the descriptors that {} sent: too many open files", peer_);
    }
    bytes = bytes.subspan(static_cast<std::size_t>(got));
  }
}

Message Channel::receive(std::size_t most_bytes, const Wait& wait) const {
  Message message;
  FrameHeader header;
  read({reinterpret_cast<char*>(&header), sizeof header}, message.descriptors, wait);
  if (header.magic != kProtocolMagic) fail(MVD_MISMATCH, "{} does not speak mvd's protocol", peer_);
  if (header.version != kProtocolVersion) {
    fail(MVD_MISMATCH,
         "{} speaks protocol version {}, not {}; use the same release of mvd for both", peer_,
         header.version, kProtocolVersion);
  }
  if (header.bytes > most_bytes) {
    fail(MVD_LIMIT, "{} sent a message of {} bytes; the limit is {}", peer_, header.bytes,
         most_bytes);
  }
  std::string text(header.bytes, '\0');
  read(text, message.descriptors, wait);
  message.body = Json::parse(text, nullptr, false);
  if (!message.body.is_object()) fail(MVD_INVALID, "{} sent a message that is not JSON", peer_);
  return message;
}

ucred Channel::peer_credentials() const {
  ucred credentials{};
  socklen_t size = sizeof credentials;
  checked(getsockopt(fd(), SOL_SOCKET, SO_PEERCRED, &credentials, &size), "identify " + peer_);
  return credentials;
}

}  // namespace mvd::core
