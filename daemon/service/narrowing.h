#pragma once

#include <optional>
#include <span>

#include "base/buffer.h"
#include "store/schema.h"

namespace mvd::daemon {

// The spec of a copy that stores a table's values as `type`, and has no optimizer. Nothing if that
// cannot be, or would take no less memory.
std::optional<core::Spec> narrowed(core::Spec spec, std::optional<mvd_type> type);

// Turns what a Tracker has read of a table into records of such a copy. The source does that, since
// it takes less time than to hold and send them whole.
class Narrowing {
 public:
  Narrowing(const core::Schema& table, const core::Spec& copy) : table_(table), copy_(copy) {}

  // The result lasts until the next call. Throws if the copy has no room for a value.
  std::span<const std::byte> convert(std::uint64_t block, std::span<const std::byte> contents);

 private:
  const core::Schema& table_;
  const core::Layout copy_;
  core::Buffer<std::byte> decoded_;
  core::Buffer<std::byte> converted_;
};

}  // namespace mvd::daemon
