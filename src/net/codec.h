// Errands and receipts as frames on a stream. docs/protocol.md has them byte by byte.
#pragma once

#include <cstdint>
#include <functional>

#include "base/buffer.h"
#include "net/errand.h"
#include "net/stream.h"

namespace mvd::core {

// An errand, and its number on its lane.
struct Request {
  std::uint64_t sequence = 0;
  Errand errand = {};
};

void write_request(Stream& stream, const Request& request, const WaitLimit& limit,
                   const std::function<void()>& take_input = nullptr);

// Waits for a request for as long as it takes, and for its rest as `limit` allows. Its inputs are
// put in `memory`; its outputs have no place yet. If it is malformed, this throws with
// `request.sequence` set.
void read_request(Stream& stream, Request& request, Buffer<std::byte>& memory,
                  const WaitLimit& limit);

// Gives the errand's outputs their places in `memory`, each starting a cache line.
void place_outputs(Errand& errand, Buffer<std::byte>& memory);

// The outputs go with a receipt that is no error.
void write_reply(Stream& stream, const Request& request, const Receipt& receipt,
                 const WaitLimit& limit);
Receipt read_reply(Stream& stream, const Request& request, const WaitLimit& limit);

}  // namespace mvd::core
