// The asking side of the control protocol. Each request has a connection of its own, so threads
// and forked children share no socket, and giving up on one request does not confuse the next.
#pragma once

#include <optional>
#include <string>

#include "base/error.h"
#include "shm/control.h"
#include "transport/address.h"
#include "transport/channel.h"

namespace mvd::core {

// Connects and sends. Throws MVD_UNAVAILABLE if no daemon listens.
Channel send_request(const std::string& path, const control::Request& request, Wait& wait);

// Throws the daemon's error, if that is what it sent.
Message receive_reply(const Channel& channel, const Wait& wait);

Message ask(const std::string& path, const control::Request& request, const WaitLimit& limit);

// Throws `error`, which was the last word on the daemon at `path`, with what can be done about it.
[[noreturn]] void report_absence(const Error& error, const std::string& path,
                                 const Wait* wait = nullptr);

// One process's standing with a daemon. Its job lasts while the socket is open, here or in a forked
// child; the client counts as alive while the lock is held, here alone.
struct Enrolment {
  Descriptor socket;
  ClientId id;
  LifeLock life;
  std::uint64_t instance;  // as in the control page
  Descriptor control;
};

Enrolment enrol(const std::string& path, const control::Hello& hello, const WaitLimit& limit);

}  // namespace mvd::core
