#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "protocol/changes.h"
#include "service/change_memory.h"
#include "transport/channel.h"

namespace mvd::daemon {

// The image of a reply to control::Changes, while it is filled.
class Delta {
 public:
  static constexpr std::uint64_t kMostBytes = std::uint64_t{16} << 30;

  // Only so many objects, which may be none, get any block twice.
  // It makes or replaces `memory` if that will not do.
  Delta(std::size_t objects, std::uint64_t most_bytes, std::unique_ptr<ChangeMemory> memory)
      : most_(most_bytes), places_(objects), memory_(std::move(memory)) {}

  // In the place of what it has of that block. False if there is no room, though the first always
  // finds some.
  [[nodiscard]] bool put(std::uint32_t object, std::uint64_t block,
                         std::span<const std::byte> contents);

  // Adds nothing if it is empty.
  void lend(core::Message& reply);
  // Null if it has needed none.
  [[nodiscard]] std::unique_ptr<ChangeMemory>& memory() { return memory_; }

 private:
  // For some blocks, where each is, in units of 8 bytes; or 0.
  using Places = std::array<std::uint32_t, 1024>;

  [[nodiscard]] bool is_empty() const { return used_ == core::ChangedBlock::kFirst; }
  std::uint32_t& place_of(std::uint32_t object, std::uint64_t block);
  [[nodiscard]] bool make_room(std::uint64_t bytes);

  std::uint64_t most_;
  std::vector<std::vector<std::unique_ptr<Places>>> places_;
  std::unique_ptr<ChangeMemory> memory_;
  std::uint64_t used_ = core::ChangedBlock::kFirst;
};

}  // namespace mvd::daemon
