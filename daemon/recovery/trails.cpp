#include "recovery/trails.h"

#include <spdlog/spdlog.h>

#include "base/error.h"
#include "base/limits.h"
#include "recovery/records.h"
#include "recovery/remains.h"

namespace mvd::daemon {
namespace {

constexpr const char* kTrailsId = "trails";
constexpr std::size_t kTrailBytes = core::kMaxConnections * sizeof(Trail);

}  // namespace

Trails::Trails(Segments& segments, Journal& journal, Remains* remains)
    : segments_(segments), journal_(journal) {
  if (remains == nullptr || !journal.has(record::kTrails)) return;
  try {
    segment_ = segments.adopt(kTrailsId, remains->take(kTrailsId));
    mapping_.emplace(segment_->fd(), kTrailBytes, true);
  } catch (const core::Error& error) {
    if (error.status() != MVD_MISMATCH) throw;
    spdlog::warn("cannot tell how far the daemon before got with its remote clients' calls: {}",
                 error.what());
    if (segment_) segments.drop(*std::exchange(segment_, nullptr));
  }
}

std::span<Trail> Trails::all() const {
  return mapping_ ? std::span(mapping_->at<Trail>(0), core::kMaxConnections) : std::span<Trail>();
}

void Trails::make_segment() {
  try {
    segment_ = segments_.create(kTrailsId, kTrailBytes);
    mapping_ = segment_->allocate(std::array{core::Stretch{0, kTrailBytes}}, 1);
    journal_.note(change_of(record::kTrails, true));
  } catch (const core::Error&) {
    // The next connection tries again.
    if (segment_) segments_.drop(*std::exchange(segment_, nullptr));
  }
}

std::shared_ptr<Trail> Trails::lease(std::uint64_t client, std::uint64_t connection,
                                     std::uint64_t sent) {
  const std::lock_guard lock(mutex_);
  if (!mapping_) make_segment();
  const std::span<Trail> trails = all();
  leases_.resize(trails.size());
  const auto lease_if = [&](const auto& will_do) -> std::shared_ptr<Trail> {
    for (std::size_t i = 0; i < trails.size(); ++i) {
      if (!leases_[i].expired() || !will_do(trails[i])) continue;
      std::shared_ptr<Trail> lease(&trails[i], [](Trail* /*in the segment*/) {});
      leases_[i] = lease;
      return lease;
    }
    return nullptr;
  };
  const auto is_its_own = [&](const Trail& trail) {
    return trail.client == client && trail.connection == connection;
  };
  if (std::shared_ptr<Trail> own = lease_if(is_its_own)) return own;
  std::shared_ptr<Trail> trail = lease_if([](const Trail& any) { return any.client == 0; });
  if (!trail)
    trail = lease_if([](const Trail& /*of a client that has not come back*/) { return true; });
  if (!trail) trail = std::make_shared<Trail>();
  trail->client = 0;
  trail->connection = connection;
  trail->begun = trail->latest_change = sent;
  trail->plain = 0;
  trail->has_failed = sent > 0;
  trail->client = client;
  return trail;
}

void Trails::forget(std::uint64_t client) {
  const std::lock_guard lock(mutex_);
  for (Trail& trail : all()) {
    if (trail.client == client) trail.client = 0;
  }
}

}  // namespace mvd::daemon
