#include "service/delta.h"

#include <algorithm>

#include "base/error.h"

namespace mvd::daemon {

using core::ChangedBlock;

std::uint32_t& Delta::place_of(std::uint32_t object, std::uint64_t block) {
  constexpr std::size_t kAtOnce = std::tuple_size_v<Places>;
  std::vector<std::unique_ptr<Places>>& all = places_[object];
  all.resize(std::max(all.size(), block / kAtOnce + 1));
  std::unique_ptr<Places>& some = all[block / kAtOnce];
  if (!some) some = std::make_unique<Places>();
  return (*some)[block % kAtOnce];
}

bool Delta::make_room(std::uint64_t bytes) {
  if (is_empty()) {
    most_ = std::max(most_, used_ + bytes);
    if (!memory_ || memory_->mapping().size() < most_)
      memory_ = std::make_unique<ChangeMemory>(most_);
  }
  if (used_ + bytes > most_) return false;
  memory_->prepare(used_ + bytes);
  return true;
}

bool Delta::put(std::uint32_t object, std::uint64_t block, std::span<const std::byte> contents) {
  if (contents.size() >= UINT32_MAX)
    core::fail(MVD_LIMIT, "a row with all its state is past the limit of 4 GiB");
  std::uint32_t nowhere = 0;
  std::uint32_t& place = object < places_.size() ? place_of(object, block) : nowhere;
  const std::uint64_t size = ChangedBlock::size_with(contents.size());
  auto* entry =
      place != 0 ? memory_->mapping().at<ChangedBlock>(std::uint64_t{place} * 8) : nullptr;
  if (entry == nullptr || ChangedBlock::size_with(entry->bytes) != size) {
    if (!make_room(size)) return false;
    if (entry != nullptr) entry->object = ChangedBlock::kVoid;
    place = static_cast<std::uint32_t>(used_ / 8);
    entry = memory_->mapping().at<ChangedBlock>(std::exchange(used_, used_ + size));
  }
  *entry = {object, static_cast<std::uint32_t>(contents.size()), block};
  std::ranges::copy(contents, reinterpret_cast<std::byte*>(entry + 1));
  return true;
}

void Delta::lend(core::Message& reply) {
  if (is_empty()) return;
  reply.body.update({{"object", "changes"}, {"bytes", used_}});
  reply.descriptors.push_back(memory_->lend());
}

}  // namespace mvd::daemon
