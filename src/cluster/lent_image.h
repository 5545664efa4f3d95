#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "base/buffer.h"
#include "shm/mapping.h"
#include "transport/channel.h"

namespace mvd::core {

// An image that a daemon has lent, for reading. Over TCP it is a private copy, which is blank, and
// takes no memory, until its bytes are fetched. Any thread may call it.
class LentImage {
 public:
  // Only its header is sure to be there. What `limit` points to must outlive this.
  LentImage(const Message& lent, const WaitLimit& limit);

  [[nodiscard]] std::span<std::byte> bytes() const { return {mapping_.data(), mapping_.size()}; }
  [[nodiscard]] bool is_whole() const { return missing_.load(std::memory_order_acquire) == 0; }

  // Makes sure of some of its bytes, and returns them.
  std::span<std::byte> fetch(const void* first, std::uint64_t count) const;
  std::span<std::byte> fetch(std::span<std::byte> part) const {
    return fetch(part.data(), part.size());
  }

  // For a copy, it asks the daemon.
  [[nodiscard]] bool outdated() const;

 private:
  LentImage(const Message& lent, const WaitLimit& limit, const Descriptor& copy);

  const Mapping mapping_;
  const std::shared_ptr<const RemoteHandle> original_;  // null unless this is a copy
  const WaitLimit limit_;
  std::optional<Mapping> writable_;
  mutable std::mutex mutex_;  // guards is_fetched_
  mutable std::vector<bool> is_fetched_;
  mutable std::atomic<std::uint64_t> missing_ = 0;
};

// Puts private memory in the place of the descriptor that a local daemon would have lent.
void stand_in_for_draft(Message& draft);

// Gets all of an image that was lent over TCP.
void download(const Message& lent, Buffer<std::byte>& memory, const WaitLimit& limit);

// Sends those bytes of a draft's image to the daemon, unless the draft is mapped.
void upload(const Message& draft, const Mapping& image, std::uint64_t offset, std::uint64_t bytes,
            const WaitLimit& limit);

}  // namespace mvd::core
