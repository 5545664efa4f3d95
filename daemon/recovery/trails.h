#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "recovery/journal.h"
#include "shm/mapping.h"

namespace mvd::daemon {

// How far the daemon has got with the requests of one remote connection, for its successor. Only a
// process dies, so the stores need no order but the program's.
struct alignas(64) Trail {
  static constexpr std::uint64_t bit_of(std::uint64_t sequence) {
    return std::uint64_t{1} << sequence % 64;
  }

  std::atomic<std::uint64_t> client = 0;  // 0 while it is free
  std::atomic<std::uint64_t> connection = 0;
  std::atomic<std::uint64_t> begun = 0;          // the latest request that may have had an effect
  std::atomic<std::uint64_t> latest_change = 0;  // among those, that was no read
  std::atomic<std::uint64_t> plain = 0;  // of the last 64, those that succeeded and came to 0
  std::atomic<bool> has_failed = false;  // the latest, or it has not ended
};

// A segment of trails, which is made when the first is needed. Any thread may call it.
class Trails {
 public:
  Trails(Segments& segments, Journal& journal, Remains* remains);

  // What a predecessor has left for that connection. If there is nothing, a new one, by which any
  // request up to `sent` may have run. With no room, that is in this process's own memory.
  std::shared_ptr<Trail> lease(std::uint64_t client, std::uint64_t connection, std::uint64_t sent);
  void forget(std::uint64_t client);

 private:
  [[nodiscard]] std::span<Trail> all() const;
  void make_segment();

  Segments& segments_;
  Journal& journal_;
  std::mutex mutex_;  // guards the rest
  SegmentPtr segment_;
  std::optional<core::Mapping> mapping_;
  std::vector<std::weak_ptr<Trail>> leases_;
};

}  // namespace mvd::daemon
