// Requests and replies as frames on a stream. docs/protocol.md has them byte by byte.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "base/buffer.h"
#include "base/error.h"
#include "protocol/control.h"
#include "protocol/request.h"
#include "transport/stream.h"

namespace mvd::core {

// A request, and its number on its connection.
struct Frame {
  std::uint64_t sequence = 0;
  Request request = {};

  // These keep a checkpoint's instant from falling between the requests of one call that writes.
  bool has_more = false;     // the call goes on in the connection's next request
  bool is_admitted = false;  // its caller has a seat at a gate of the same table, on its machine
  std::vector<control::Milestone> elsewhere = {};  // how far it goes on the other daemons
};

void write_request(Stream& stream, const Frame& frame, const WaitLimit& limit,
                   const std::function<void()>& take_input = nullptr);

// Waits for a request for as long as it takes, and for its rest as `limit` allows. Its inputs are
// put in `memory`; its outputs have no place yet. If it is malformed, this throws with
// `request.sequence` set.
void read_request(Stream& stream, Frame& frame, Buffer<std::byte>& memory, const WaitLimit& limit);

// Gives the request's outputs their places in `memory`, each starting a cache line.
void place_outputs(Request& request, Buffer<std::byte>& memory);

// The outputs go with a reply that is no error.
void write_reply(Stream& stream, const Frame& frame, const Reply& reply, const WaitLimit& limit);
Reply read_reply(Stream& stream, const Frame& frame, const WaitLimit& limit);

// A daemon that frees its memory says so between two replies, so that nobody waits for a successor.
// read_reply() then throws this.
struct Farewell : Error {
  using Error::Error;
};
void write_farewell(Stream& stream);

}  // namespace mvd::core
