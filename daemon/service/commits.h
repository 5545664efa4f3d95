// A daemon's part in the protocol of cluster/commit.h.
#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "service/drafts.h"

namespace mvd::daemon {

// What is to become of one name. With neither a draft nor an id, its object is removed.
struct Renaming {
  std::string name;
  std::string owner;  // a job, or empty for the daemon
  std::uint64_t draft = 0;
  bool is_forced = true;  // as in Catalog::Entry
  std::uint64_t unseals_as = 0;
  bool is_restored = false;  // so that its job need not be running
  bool is_lasting = false;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Renaming, name, owner, draft, is_forced, unseals_as, is_restored,
                                   is_lasting)

std::vector<std::uint64_t> drafts_among(std::span<const Renaming> renamings);

// Any thread may call it.
class Commits {
 public:
  // Makes them all in one line of the journal, with `change`. What `is_decided` was staged.
  using Rename = std::function<void(std::span<const Renaming>, core::Json change, bool is_decided)>;
  Commits(Journal& journal, Drafts& drafts, Rename rename)
      : journal_(journal), drafts_(drafts), rename_(std::move(rename)) {}

  // Once the drafts have been adopted.
  void adopt();

  // The id of this daemon's memory, and the commit that is staged for each first daemon.
  [[nodiscard]] core::Json describe() const;

  // Commits on the first daemon, and stages on any other. MVD_CONFLICT means try again. Until then,
  // no other commit changes what `plan` has looked at.
  void take_part(const core::control::Stake& stake,
                 const std::function<std::vector<Renaming>()>& plan,
                 const std::function<core::Json(core::Json)>& with_receipt);

  // On the first daemon. Nothing is decided while the commit's client may be at work.
  void begin(const core::control::Begin& asked);
  std::optional<bool> decide(const core::control::Decide& asked);

  // On the others.
  void resolve(const std::string& commit, bool is_committed);

 private:
  using Clock = std::chrono::steady_clock;
  struct Begun {
    std::string commit;
    Clock::time_point safe_until;
  };

  void unstage(const std::string& first, std::span<const Renaming> renamings);

  Journal& journal_;
  Drafts& drafts_;
  const Rename rename_;
  std::mutex mutex_;  // guards the rest, and this class's records in the journal
  // Those that may still be made. To forget one, as a successor does, is to abort it.
  std::deque<Begun> open_;
};

}  // namespace mvd::daemon
