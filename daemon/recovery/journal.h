// What a daemon knows and its segments do not say, kept in shared memory for its successor.
//
// The file is lines of JSON. Each is an object that sets records by their keys, or erases them with
// null, and counts only if it has its line feed. So a line takes effect whole, wherever the daemon
// dies. The first has all the records, and a file that grows long is followed by a new one.
#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

#include "recovery/segments.h"
#include "transport/channel.h"

namespace mvd::daemon {

class Remains;

// Any thread may call it.
class Journal {
 public:
  static constexpr std::string_view kIdStart = "journal-";  // and then its number

  struct Contents {
    std::uint64_t number = 0;
    std::uint64_t bytes = 0;
    core::Json records = core::Json::object();
  };
  // Nothing if the first line is not whole. Throws if a whole one is damaged.
  static std::optional<Contents> read(int file, std::uint64_t number);

  // It goes on from that of `remains`, unless that is null.
  Journal(Segments& segments, Remains* remains);

  // Throws, with nothing changed, if there is no room.
  void commit(const core::Json& change);
  // For what must go on all the same. Without room, it is written with a later change.
  void note(const core::Json& change);

  [[nodiscard]] bool has(const std::string& key) const;
  [[nodiscard]] core::Json find(const std::string& key) const;  // null if there is none
  // By the rest of their keys.
  [[nodiscard]] core::Json starting_with(std::string_view start) const;

 private:
  void append(const core::Json& change);
  void start_anew();

  Segments& segments_;
  mutable std::mutex mutex_;  // guards the rest
  SegmentPtr file_;
  Contents contents_;
  std::uint64_t first_line_bytes_ = 0;
  core::Json unwritten_ = core::Json::object();
};

// A change that sets one record, or with null erases it.
inline core::Json change_of(const std::string& key, core::Json record) {
  return core::Json::object({{key, std::move(record)}});
}

}  // namespace mvd::daemon
