#include "cluster/lent_image.h"

#include <sys/mman.h>

#include <algorithm>

#include "base/error.h"
#include "base/resources.h"
#include "matrix/batch.h"
#include "transport/exchange.h"

namespace mvd::core {
namespace {

// A copy is fetched in whole blocks, so that small slices in order share a round trip.
constexpr std::uint64_t kImageBlockBytes = 64 << 10;
constexpr std::uint64_t kImagePieceBytes = 1 << 20;

Descriptor private_memory(std::uint64_t bytes) {
  Descriptor memory(checked(memfd_create("mvd-copy", MFD_CLOEXEC), "create memory for a copy"));
  checked(ftruncate(memory.get(), static_cast<off_t>(bytes)), "size the memory for a copy");
  return memory;
}

void move_image(Op op, const RemoteHandle& handle, std::byte* image, std::uint64_t offset,
                std::uint64_t end, const WaitLimit& limit) {
  Exchange exchange(limit);
  for (; offset < end && !exchange.has_failed(); offset += kImagePieceBytes) {
    const Part piece{op == Op::kReadImage ? Part::kOutput : Part::kInput, 0,
                     std::min(kImagePieceBytes, end - offset), image + offset};
    exchange.post(handle.link(), {op, {offset}, {piece}, handle.number()}, nullptr);
  }
  exchange.finish();
}

}  // namespace

void stand_in_for_draft(Message& draft) {
  check_headroom(draft.body.at("bytes"));
  draft.descriptors.push_back(private_memory(draft.body.at("bytes")));
}

void upload(const Message& draft, const Mapping& image, std::uint64_t offset, std::uint64_t bytes,
            const WaitLimit& limit) {
  if (draft.remote)
    move_image(Op::kWriteImage, *draft.remote, image.data(), offset, offset + bytes, limit);
}

void download(const Message& lent, Buffer<std::byte>& memory, const WaitLimit& limit) {
  memory.resize(lent.body.at("bytes"));
  move_image(Op::kReadImage, *lent.remote, memory.data(), 0, memory.size(), limit);
}

LentImage::LentImage(const Message& lent, const WaitLimit& limit)
    : LentImage(lent, limit, lent.remote ? private_memory(lent.body.at("bytes")) : Descriptor()) {}

LentImage::LentImage(const Message& lent, const WaitLimit& limit, const Descriptor& copy)
    : mapping_((copy ? copy : lent.descriptors.at(0)).get(), lent.body.at("bytes"), false),
      original_(lent.remote),
      limit_(limit) {
  if (!copy) return;
  writable_.emplace(copy.get(), mapping_.size(), true);
  is_fetched_.resize(missing_ = (mapping_.size() - 1) / kImageBlockBytes + 1);
  fetch(mapping_.data(), sizeof(ImageHeader));
}

std::span<std::byte> LentImage::fetch(const void* first, std::uint64_t count) const {
  const auto offset =
      static_cast<std::uint64_t>(static_cast<const std::byte*>(first) - mapping_.data());
  if (offset > mapping_.size() || count > mapping_.size() - offset)
    fail(MVD_MISMATCH, "the object is damaged: an array lies outside it");
  if (count == 0 || is_whole()) return bytes().subspan(offset, count);

  const std::lock_guard lock(mutex_);
  const auto block_at = [&](std::uint64_t byte) {
    return is_fetched_.begin() + static_cast<std::ptrdiff_t>(byte / kImageBlockBytes);
  };
  const auto start_of = [&](auto block) {
    return std::min((block - is_fetched_.begin()) * kImageBlockBytes, mapping_.size());
  };
  const auto last = block_at(offset + count - 1) + 1;
  for (auto from = block_at(offset); (from = std::find(from, last, false)) != last;) {
    const auto to = std::find(from, last, true);
    check_headroom(start_of(to) - start_of(from));
    move_image(Op::kReadImage, *original_, writable_->data(), start_of(from), start_of(to), limit_);
    std::fill(from, to, true);
    missing_ -= to - from;
  }
  return bytes().subspan(offset, count);
}

bool LentImage::outdated() const {
  if (!original_) return mapping_.at<ImageHeader>(0)->outdated.load(std::memory_order_relaxed) != 0;
  try {
    ImageHeader header;
    original_->link().call(
        {Op::kReadImage, {}, {Part::output(&header, sizeof header)}, original_->number()}, limit_);
    return header.outdated != 0;
  } catch (const Error&) {
    return false;  // as with a local daemon that has gone, it is still the latest that there was
  }
}

}  // namespace mvd::core
