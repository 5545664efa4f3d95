#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <variant>

#include "gateway/seat.h"
#include "net/errand.h"
#include "service/service.h"

namespace mvd::daemon {

// The tables that guests have open. They share one mapping of each. Any thread may call it.
class GuestTables {
 public:
  std::shared_ptr<const core::Shard> attach(const core::Message& lent, core::Pinning pinning);

 private:
  std::mutex mutex_;
  std::map<std::pair<ino_t, core::Pinning>, std::weak_ptr<const core::Shard>> tables_;
};

// A remote process. To the service it is a client like any other: this holds its descriptors and
// mappings, under numbers that the process names them by. Any thread may call it.
class Guest {
 public:
  // A forked child starts with the tables and images of its `parent`, which may be null.
  Guest(Service& service, GuestTables& tables, const core::Json& hello, const Guest* parent);

  // Errors come back as the receipt.
  core::Receipt run(const core::Errand& errand);

  // As if the process had ended.
  void end();
  [[nodiscard]] const std::string& job() const { return job_; }
  [[nodiscard]] bool has_ended() const { return ended_; }

 private:
  struct HeldTable {
    std::shared_ptr<const core::Shard> shard;
    bool is_writable;
    bool is_draft;
  };
  struct HeldImage {
    std::shared_ptr<const core::Mapping> mapping;
    bool is_draft;
  };
  using Held = std::variant<HeldTable, HeldImage, std::shared_ptr<RemoteSeat>>;

  std::uint64_t perform(const core::Errand& errand);
  void move_image_bytes(const core::Errand& errand) const;
  core::Receipt ask(std::string_view text);
  Held take_over(const core::Json& request, core::Message& lent);
  template <class Kind>
  Kind find(std::uint64_t handle) const;

  Service& service_;
  GuestTables& tables_;
  const std::string job_;
  const bool is_worker_;
  const core::Caller daemon_;  // which holds the locks, so that a guest's death leaves none
  core::ClientId client_ = core::kNobody;
  std::atomic<bool> ended_ = false;

  mutable std::mutex mutex_;                 // guards the rest
  std::vector<core::Descriptor> enrolment_;  // its proof of life, and the socket that is watched
  std::map<std::uint64_t, Held> held_;
};

}  // namespace mvd::daemon
