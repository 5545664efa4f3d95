#include "recovery/segments.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/error.h"
#include "transport/discovery.h"

namespace mvd::daemon {

SegmentPtr Segments::create(const std::string& id, std::size_t bytes) {
  return add(std::make_shared<core::Segment>(backing_, stem_ + id, bytes));
}

SegmentPtr Segments::adopt(const std::string& id, core::Descriptor file) {
  return add(std::make_shared<core::Segment>(std::move(file), stem_ + id));
}

SegmentPtr Segments::add(SegmentPtr segment) {
  const std::lock_guard lock(mutex_);
  by_name_[segment->name()] = segment;
  tell_keeper([&] { keeper_->hold(*segment); });
  return segment;
}

void Segments::drop(const core::Segment& segment) {
  segment.unlink();
  const std::lock_guard lock(mutex_);
  by_name_.erase(segment.name());
  tell_keeper([&] { keeper_->drop(segment); });
}

void Segments::drop_all() {
  const std::lock_guard lock(mutex_);
  dismiss_keeper();
  const std::string control = stem_ + core::kControlId;
  for (const std::filesystem::path& file : core::shared_files(stem_)) {
    if (file.filename() != control) unlink(file.c_str());
  }
  unlink((std::filesystem::path(core::kShmFolder) / control).c_str());
}

// One that has missed something is of no use. The next keep() starts another.
void Segments::tell_keeper(const std::function<void()>& tell) {
  if (!keeper_) return;
  try {
    tell();
  } catch (const core::Error& error) {
    spdlog::warn("starting another keeper: {}", error.what());
    dismiss_keeper();
  }
}

void Segments::dismiss_keeper() {
  if (keeper_) keeper_->dismiss();
  keeper_.reset();
  orders_.reset();
}

void Segments::keep(const Keeper::Orders& orders) {
  const std::lock_guard lock(mutex_);
  if (keeper_ && keeper_->has_ended()) dismiss_keeper();
  if (orders_ == orders) return;
  try {
    if (!keeper_) {
      keeper_.emplace();
      for (const auto& [name, held] : by_name_) {
        if (const SegmentPtr segment = held.lock()) keeper_->hold(*segment);
      }
    }
    keeper_->instruct(orders);
    orders_ = orders;
  } catch (const core::Error&) {
    dismiss_keeper();
    throw;
  }
}

bool Segments::are_linked() const {
  const std::lock_guard lock(mutex_);
  return backing_ == core::Backing::kShm && std::ranges::all_of(by_name_, [](const auto& entry) {
           const SegmentPtr segment = entry.second.lock();
           return !segment || segment->is_linked();
         });
}

}  // namespace mvd::daemon
