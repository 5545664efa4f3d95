#include "follow/follower.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace mvd::daemon {
namespace {

constexpr std::chrono::duration<double> kShortestPeriod{0.05};
constexpr std::chrono::duration<double> kRestAfterFailure{0.2};
// So that the source's writers are paused for a fiftieth of the time at most.
constexpr double kRestInPauses = 49;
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
      service_.showcase().note_failure("");
      rest = kShortestPeriod - took();
    }
    // Since the source goes through all of a hogwild table each time.
    rest = std::max(rest, std::min(took() / 2, kRestAfterFailure));
  } catch (const std::exception& error) {
    if (!is_stopping_) service_.showcase().note_failure(error.what());
    source.reset();
    rest = kRestAfterFailure;
  }
  return std::max(rest, Seconds(kRestInPauses * mirror.take_paused()) - took());
}

void Follower::run() {
  Mirror mirror(service_, policy_);
  std::optional<core::Cluster> source;
  for (bool is_first = true; !is_stopping_; is_first = false) {
    const Seconds rest = take_turn(mirror, source);
    if (is_first) has_tried_.set_value();
    const auto end = std::chrono::steady_clock::now() + rest;
    while (!is_stopping_ && std::chrono::steady_clock::now() < end) {
      std::this_thread::sleep_for(
          std::min<Seconds>(end - std::chrono::steady_clock::now(), kShortestPeriod));
    }
  }
}

}  // namespace mvd::daemon
