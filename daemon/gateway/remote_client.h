#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <variant>

#include "gateway/seat.h"
#include "protocol/request.h"
#include "service/service.h"

namespace mvd::daemon {

// The tables that clients have open. They share one mapping of each. Any thread may call it.
class MappedTables {
 public:
  std::shared_ptr<const core::Shard> attach(const core::Message& lent, core::Pinning pinning,
                                            Service& service);

 private:
  std::mutex mutex_;
  std::map<std::pair<ino_t, core::Pinning>, std::weak_ptr<const core::Shard>> tables_;
};

// A remote process. To the service it is a client like any other: this holds its descriptors and
// mappings, under numbers that the process names them by. The journal has those that a successor
// can open again. Any thread may call it.
class RemoteClient {
 public:
  // It has no handles yet.
  RemoteClient(Service& service, MappedTables& tables, control::Hello hello, std::uint64_t id);

  // Whether an earlier daemon had that client, and this one has not taken it up.
  static bool is_awaited(Service& service, const std::string& job, std::uint64_t id);
  static bool is_any_awaited(Service& service, const std::string& job);
  // Gets the tables and images of a parent that it was forked from, or of its own earlier self.
  void inherit(const RemoteClient& parent);
  void reopen(std::uint64_t of_client);

  // Errors come back as the reply.
  core::Reply run(const core::Frame& frame, ConnectionCalls& calls);

  // As if the process had ended. Unless it is forgotten, a successor may take it up.
  enum class Fate : bool { kForgotten, kAwaited };
  void end(Fate fate = Fate::kForgotten);
  [[nodiscard]] const std::string& job() const { return job_; }
  [[nodiscard]] bool has_ended() const { return ended_; }

 private:
  struct HeldTable {
    std::shared_ptr<const core::Shard> shard;
    bool is_writable;
    bool is_draft;
    bool is_followed = false;                             // and so mapped for reading only
    std::shared_ptr<const core::Replicas> replicas = {};  // then the shard, unless it is pinned
  };
  struct HeldImage {
    std::shared_ptr<const core::Mapping> mapping;
    bool is_draft;
  };
  using Held = std::variant<HeldTable, HeldImage, std::shared_ptr<RemoteSeat>>;

  std::uint64_t perform(const core::Frame& frame, ConnectionCalls& calls);
  [[nodiscard]] std::uint64_t run_on_table(const core::Frame& frame, ConnectionCalls& calls) const;
  void move_image_bytes(const core::Request& request) const;
  core::Reply ask(std::string_view text);
  Held take_over(const control::Request& request, core::Message& lent);
  core::Message answer(const control::Request& request);
  template <class Kind>
  Kind find(std::uint64_t handle) const;

  // In remote_records.cpp, as are the public ones that take a client up.
  static core::Json how_to_reopen(const control::Request& request, const core::Json& lent);
  std::optional<Held> open_again(const core::Json& how);
  [[nodiscard]] std::string key_of(std::uint64_t client) const;
  void record(std::uint64_t handle, core::Json how);
  void forget();

  Service& service_;
  MappedTables& tables_;
  const std::uint64_t id_;
  const std::string job_;
  const bool is_worker_;
  const core::Caller daemon_;  // which holds the locks, so that a client's death leaves none
  core::ClientId client_ = core::kNobody;
  std::atomic<bool> ended_ = false;

  mutable std::mutex mutex_;                 // guards the rest
  std::vector<core::Descriptor> enrolment_;  // its proof of life, and the socket that is watched
  std::map<std::uint64_t, Held> held_;
};

}  // namespace mvd::daemon
