#include "follow/follower.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace mvd::daemon {
namespace {

constexpr std::chrono::duration<double> kShortestPeriod{0.05};
constexpr std::chrono::duration<double> kRestAfterFailure{0.2};
// The source's writers are paused for a fiftieth of the time at most, on average over so long. A
// single pause that runs late should not cost seconds of lag.
constexpr double kTimeForAPause = 50;
constexpr std::chrono::duration<double> kAveragedOver{30};
constexpr int kMostTriesInVain = 8;  // before that counts as a failure
// For an answer that takes the source no work. After that, the failure shows.
constexpr double kPatienceWithSource = 2;

}  // namespace

Follower::Follower(Service& service, FollowPolicy policy, std::function<void()> on_promotion)
    : service_(service), policy_(std::move(policy)) {
  const std::future<void> first_try = has_tried_.get_future();
  const bool has_objects = service.showcase().has_objects();
  service.showcase().begin_following(policy_.source.path,
                                     [this, on_promotion = std::move(on_promotion)] {
                                       on_promotion();
                                       stop();
                                     });
  spdlog::info("follows {}", policy_.source.path);
  thread_ = std::jthread([this] { run(); });
  if (!has_objects) first_try.wait();
}

void Follower::stop() {
  const std::lock_guard lock(stopping_);
  is_stopping_ = true;
  if (thread_.joinable()) thread_.join();
}

void Follower::note_outcome(const std::string& failure) {
  if (!is_stopping_) service_.showcase().note_failure(failure);
  if (failure.empty()) tries_in_vain_ = 0;
  std::call_once(first_outcome_, [this] { has_tried_.set_value(); });
}

Follower::Seconds Follower::take_turn(Mirror& mirror, std::optional<core::Cluster>& source) {
  const auto start = std::chrono::steady_clock::now();
  const auto took = [&] { return Seconds(std::chrono::steady_clock::now() - start); };
  Seconds rest{};
  try {
    if (!source) {
      // As a job of its own, since a source has a new client wait for its job's absent ones.
      source.emplace(policy_.source,
                     core::Cluster::Options{
                         .hello = {"mvd-follower-" + core::random_token()},
                         .limit = {kPatienceWithSource, &is_stopping_},
                         .maps_nothing = core::is_tcp_forced() && !policy_.source.hosts.empty()});
    }
    if (mirror.advance(*source)) {
      note_outcome("");
      rest = kShortestPeriod - took();
    } else if (++tries_in_vain_ > kMostTriesInVain) {
      note_outcome("it changes faster than it can be copied");
      rest = kRestAfterFailure;
    }
  } catch (const std::exception& error) {
    note_outcome(error.what());
    source.reset();
    // Another try would cost the source as much as this one, and most likely fail alike.
    const mvd_status status = core::status_of(error);
    const bool is_our_trouble = status == MVD_NO_MEMORY || status == MVD_INVALID;
    rest = std::max(kRestAfterFailure, is_our_trouble ? 4 * took() : Seconds());
  }
  const auto [paused, surveying] = mirror.take_burden();
  const Seconds now = std::chrono::steady_clock::now().time_since_epoch();
  paid_until_ = std::max(paid_until_, now - kAveragedOver) + kTimeForAPause * paused;
  return std::max({rest, surveying, paid_until_ - now});
}

void Follower::run() {
  Mirror mirror(service_, policy_);
  std::optional<core::Cluster> source;
  while (!is_stopping_) {
    const Seconds rest = take_turn(mirror, source);
    const auto end = std::chrono::steady_clock::now() + rest;
    while (!is_stopping_ && std::chrono::steady_clock::now() < end) {
      std::this_thread::sleep_for(
          std::min<Seconds>(end - std::chrono::steady_clock::now(), kShortestPeriod));
    }
  }
}

}  // namespace mvd::daemon
