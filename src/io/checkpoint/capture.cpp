#include "io/checkpoint/capture.h"

#include <algorithm>

namespace mvd::core {
namespace {

// Of a pass that is streamed. For an instant, the daemon takes what memory it can spare.
constexpr std::uint64_t kStreamedBytes = 32 << 20;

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

bool Capture::ask(std::size_t daemon, Aim aim, std::span<Captured> objects) {
  constexpr int kTriesWithoutHolding = 3;
  std::uint64_t bytes = 0;
  for (const Captured& object : objects) bytes += object.bytes();
  bool fits = true;
  Wait wait(link_.limit());
  for (int overflows = 0;;) {
    const control::Changes request = request_for(daemon, aim, objects);
    // Before a survey, nothing says how much of a hogwild table the daemon has to compare.
    const Changes changes(link_.cluster.peers()[daemon], request, link_.limit(),
                          aim == Aim::kSurvey ? kBytesIfUnknown : bytes, received_);
    const bool is_full = !changes.is_done && changes.obstacle.empty();
    if (is_full && aim == Aim::kInstant && ++overflows > kTriesWithoutHolding) outrun_by_ = daemon;
    if (changes.is_done) outrun_by_.reset();
    lease_ = changes.lease;
    for (std::size_t i = 0; i < objects.size(); ++i) {
      if (!objects[i].note(daemon, changes.objects[i])) {
        misfit_ = objects[i].id().name;
        fits = false;
      } else if (file_ != nullptr) {
        objects[i].write(*file_, daemon, changes.blocks_of(i),
                         aim == Aim::kPass && request.objects[i].cursor.position != 0);
      }
    }
    is_current_ = is_current_ && changes.is_current;
    if (changes.is_done || !fits) return fits;
    if (is_full) {
      wait = Wait(link_.limit());
    } else if (wait.expired()) {
      fail(MVD_TIMEOUT, "the save was held up for {} s, and last {}", wait.seconds(),
           changes.obstacle);
    } else if (options_.progress) {
      options_.progress(0);  // which may cancel it
    }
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
       "table '{}' lacks a shard, or has shards of different tables; restore it, or remove it",
       misfit_);
}

void Capture::survey() {
  if (ask_all(Aim::kSurvey, objects_)) return;
  for (Wait wait({kSecondsForShardsToAgree}); !ask_all(Aim::kSurvey, objects_); wait.back_off()) {
    if (wait.expired()) report_misfit();
  }
}

void Capture::write(FrameWriter& file) {
  // What is replaced faster than it can be copied stays as it was a moment before the instant.
  constexpr int kMostChases = 4;
  file_ = &file;
  for (Captured& object : objects_) {
    if (!object.is_table() || object.pending() < kFrameBytes) continue;
    object.try_writing_whole(file);
    if (object.pending() > 0) ask_all(Aim::kPass, {&object, 1});
  }
  for (int chases = 0, misfits = 0;;) {
    for (Captured& object : objects_) object.hold_image();
    is_current_ = true;
    if (!ask_all(Aim::kInstant, objects_)) {
      if (++misfits > kMostChases) report_misfit();
      survey();
    } else if (std::ranges::all_of(objects_, &Captured::has_contents) &&
               ((is_current_ && std::ranges::all_of(objects_, &Captured::is_current)) ||
                ++chases > kMostChases)) {
      return;
    }
  }
}

}  // namespace mvd::core
