#include "io/checkpoint/capture.h"

#include <algorithm>

#include "cluster/commit.h"

namespace mvd::core {
namespace {

// Of a pass that is streamed. For an instant, the daemon takes what memory it can spare.
constexpr std::uint64_t kStreamedBytes = 32 << 20;

bool is_full(const Changes& changes) { return !changes.is_done && changes.obstacle.empty(); }

std::uint64_t bytes_of(std::span<const Captured> objects) {
  std::uint64_t bytes = 0;
  for (const Captured& object : objects) bytes += object.bytes();
  return bytes;
}

}  // namespace

control::Changes Capture::request_for(std::size_t daemon, Aim aim,
                                      std::span<const Captured> objects) const {
  control::Changes request{
      .aim = aim,
      .most_bytes = aim == Aim::kPass ? kStreamedBytes : options_.most_changes,
      .seconds = std::min(link_.limit().seconds, control::Changes::kLongestWait),
      .lease = lease_,
      .awaits_calls = options_.awaits_calls,
      .save = aim == Aim::kSurvey && file_ == nullptr ? save_ : std::nullopt,
      .hold = link_.hold};
  for (const Captured& object : objects) request.objects.push_back(object.wanted_from(daemon));
  return request;
}

void Capture::hold_writers_if_behind() const {
  constexpr std::uint32_t kLeaseForAFrame = 500;
  if (!outrun_by_) return;
  control::Changes request = request_for(*outrun_by_, Aim::kStall, objects_);
  request.lease = kLeaseForAFrame;
  static_cast<void>(link_.cluster.peers()[*outrun_by_].ask(request, link_.limit()));
}

Capture::Taken Capture::take(std::size_t daemon, const control::Changes& request, Changes& changes,
                             std::span<Captured> objects) {
  Taken taken = Taken::kAll;
  changes.fetch(received_, link_.limit());
  for (std::size_t i = 0; i < objects.size(); ++i) {
    // It has started over for another daemon's answer, which came at the same time as this.
    if (objects[i].wanted_from(daemon).cursor != request.objects[i].cursor) {
      taken = std::max(taken, Taken::kNotAll);
    } else if (!objects[i].note(daemon, changes.objects[i])) {
      misfit_ = objects[i].id().name;
      taken = Taken::kMisfit;
    } else if (file_ != nullptr) {
      objects[i].write(*file_, daemon, changes.blocks_of(i),
                       request.aim == Aim::kPass && request.objects[i].cursor.position != 0);
    }
  }
  is_current_ = is_current_ && changes.is_current;
  return taken;
}

void Capture::check_patience(const Changes& changes, Wait& wait) const {
  if (is_full(changes)) {
    wait = Wait(link_.limit());
  } else if (wait.expired()) {
    fail(MVD_TIMEOUT, "the save was held up for {} s, and last {}", wait.seconds(),
         changes.is_done ? "found no moment at which all daemons were paused" : changes.obstacle);
  } else if (options_.progress) {
    options_.progress(0);  // which may cancel it
  }
}

bool Capture::ask(std::size_t daemon, Aim aim, std::span<Captured> objects) {
  // Before a survey, nothing says how much of a hogwild table the daemon has to compare.
  const std::uint64_t bytes = aim == Aim::kSurvey ? kBytesIfUnknown : bytes_of(objects);
  for (Wait wait(link_.limit());;) {
    const control::Changes request = request_for(daemon, aim, objects);
    Changes changes(link_.cluster.peers()[daemon], request, link_.limit(), bytes);
    if (const bool fits = take(daemon, request, changes, objects) != Taken::kMisfit;
        changes.is_done || !fits)
      return fits;
    check_patience(changes, wait);
  }
}

bool Capture::take_instant() {
  constexpr int kTriesWithoutHolding = 3;
  Wait wait(link_.limit());
  for (int tries = 1, overflows = 0;; ++tries) {
    std::vector<control::Changes> requests;
    while (requests.size() < link_.cluster.peers().size())
      requests.push_back(request_for(requests.size(), Aim::kInstant, objects_));
    Cut cut(link_.cluster, requests, bytes_of(objects_), options_.common);
    const auto full = std::ranges::find_if(cut.changes, is_full);
    outrun_by_.reset();
    if (full != cut.changes.end() && ++overflows > kTriesWithoutHolding)
      outrun_by_ = full - cut.changes.begin();
    Taken taken = Taken::kAll;
    for (std::size_t daemon = 0; daemon < requests.size() && taken != Taken::kMisfit; ++daemon)
      taken = std::max(taken, take(daemon, requests[daemon], cut.changes[daemon], objects_));
    if (taken != Taken::kAll) return false;
    if (agree(cut.is_one_moment)) return true;
    lease_ = cut.next_lease(tries);
    // Another daemon's trouble is for that one to give up on.
    if (options_.common != nullptr && (tries == 1 || cut.is_one_moment)) wait = Wait(link_.limit());
    check_patience(full != cut.changes.end()
                       ? *full
                       : *std::ranges::min_element(cut.changes, {}, &Changes::is_done),
                   wait);
  }
}

bool Capture::ask_all(Aim aim, std::span<Captured> objects) {
  bool fits = true;
  for (std::size_t daemon = 0; daemon < link_.cluster.peers().size(); ++daemon)
    fits = ask(daemon, aim, objects) && fits;
  return fits;
}

void Capture::report_misfit() const {
  fail(MVD_STALE,
       "table '{}' lacks a shard, or has shards of different tables or ages; restore it, or remove "
       "it",
       misfit_);
}

void Capture::survey() {
  between_commits(link_.cluster, [&] {
    if (!ask_all(Aim::kSurvey, objects_)) report_misfit();
  });
}

void Capture::write(FrameWriter& file) {
  // What is replaced faster than it can be copied stays as it was a moment before the instant.
  constexpr int kMostChases = 4;
  constexpr int kMostMisfits = 64;  // each of which is a commit that came just then
  file_ = &file;
  for (Captured& object : objects_) {
    if (!object.is_table() || object.pending() < kFrameBytes) continue;
    object.try_writing_whole(file);
    if (object.pending() > 0) ask_all(Aim::kPass, {&object, 1});
  }
  for (int chases = 0, misfits = 0;;) {
    for (Captured& object : objects_) object.hold_image();
    is_current_ = true;
    if (!take_instant()) {
      if (++misfits > kMostMisfits) report_misfit();
      survey();
    } else if (agree(std::ranges::all_of(objects_, &Captured::has_contents) &&
                     ((is_current_ && std::ranges::all_of(objects_, &Captured::is_current)) ||
                      ++chases > kMostChases))) {
      return;
    }
  }
}

}  // namespace mvd::core
