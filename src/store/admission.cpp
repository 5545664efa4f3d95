#include "store/admission.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "base/golden_ratio.h"
#include "store/sharding.h"

namespace mvd::core {
namespace {

constexpr std::uint64_t kInALine = kCacheLine / sizeof(std::uint32_t);
constexpr std::uint64_t kMostInALine = 13;  // beyond that, a probe passes more than a line
constexpr unsigned kPartBits = std::countr_zero(Admission::kParts);

}  // namespace

// The parts take turns with their lines, so that those in use are the first.
class Admission::Part {
 public:
  Part(const Admission& all, std::size_t number)
      : size_(all.sizes_[number]),
        entries_(all.entries_ + number * kInALine),
        count_mask_((1U << all.count_bits_) - 1),
        slots_(std::min<std::uint64_t>(peek(size_.lines), all.ready()) * kInALine) {}

  [[nodiscard]] std::uint64_t lines() const { return slots_ / kInALine; }
  [[nodiscard]] std::uint64_t slots() const { return slots_; }
  [[nodiscard]] bool is_full() const { return size_.entries >= lines() * kMostInALine; }
  [[nodiscard]] std::uint32_t count_in(std::uint32_t entry) const { return entry & count_mask_; }
  [[nodiscard]] std::uint32_t& operator[](std::uint64_t slot) const {
    return entries_[slot / kInALine * kParts * kInALine + slot % kInALine];
  }

  // The slot with that entry's tag, or the empty one where it belongs; slots() if there is neither.
  [[nodiscard]] std::uint64_t probe(std::uint32_t entry) const {
    std::uint64_t slot = home_of(entry);
    for (std::uint64_t steps = 0; steps < slots_; ++steps, slot = after(slot)) {
      const std::uint32_t found = peek((*this)[slot]);
      if (found == 0 || (found ^ entry) <= count_mask_) return slot;
    }
    return slots_;
  }
  // Zero if there is none.
  [[nodiscard]] std::uint32_t find(std::uint32_t tag) const {
    const std::uint64_t slot = probe(tag);
    return slot < slots_ ? peek((*this)[slot]) : 0;
  }

  void store(std::uint32_t entry) const {
    const std::uint64_t slot = probe(entry);
    if (slot < slots_ && std::exchange((*this)[slot], entry) == 0) ++size_.entries;
  }

  // The entries after it move up, so that no probe ends early.
  void erase(std::uint64_t gap) const {
    const auto from = [&](std::uint64_t first, std::uint64_t slot) {
      return slot >= first ? slot - first : slot + slots_ - first;
    };
    std::uint64_t slot = after(gap);
    for (std::uint64_t steps = 1; steps < slots_ && (*this)[slot] != 0;
         ++steps, slot = after(slot)) {
      if (from(home_of((*this)[slot]), slot) >= from(gap, slot))
        (*this)[std::exchange(gap, slot)] = (*this)[slot];
    }
    (*this)[gap] = 0;
    size_.entries -= size_.entries > 0 ? 1 : 0;
  }

  // Of a few near the entry's place, one that was written least.
  void erase_one_near(std::uint32_t entry) const {
    std::uint64_t least = slots_;
    std::uint64_t slot = home_of(entry);
    for (std::uint64_t steps = 0; steps < kInALine && slots_ > 0; ++steps, slot = after(slot)) {
      if ((*this)[slot] != 0 &&
          (least == slots_ || count_in((*this)[slot]) < count_in((*this)[least])))
        least = slot;
    }
    if (least < slots_) erase(least);
  }

  void grow(std::uint64_t lines) {
    thread_local std::vector<std::uint32_t> kept;
    kept.clear();
    for (std::uint64_t slot = 0; slot < slots_; ++slot) {
      if (const std::uint32_t entry = std::exchange((*this)[slot], 0)) kept.push_back(entry);
    }
    size_ = {static_cast<std::uint32_t>(lines), 0};
    slots_ = lines * kInALine;
    for (const std::uint32_t entry : kept) store(entry);
  }

 private:
  // A shard's keys agree in their tags' high bits.
  [[nodiscard]] std::uint64_t home_of(std::uint32_t entry) const {
    return ((entry | count_mask_) * kGoldenRatio >> 32) * slots_ >> 32;
  }
  [[nodiscard]] std::uint64_t after(std::uint64_t slot) const {
    return slot + 1 < slots_ ? slot + 1 : 0;
  }

  Size& size_;
  std::uint32_t* entries_;
  std::uint32_t count_mask_;
  std::uint64_t slots_;
};

std::uint64_t Admission::lines_for(std::uint64_t rows) {
  constexpr std::uint64_t kWaitingForARow = 16;
  return std::min(rows, kMaxKeys / 8) * kWaitingForARow / (kParts * kMostInALine) + 1;
}

std::uint64_t Admission::most_lines(std::uint64_t rows, bool evicts) {
  return lines_for(evicts ? rows : std::max<std::uint64_t>(rows, 1 << 22));
}

std::uint64_t Admission::bytes_for(std::uint64_t lines) {
  return kCacheLine + kParts * (sizeof(Size) + lines * kCacheLine);
}

std::uint64_t Admission::lines_after(std::uint64_t lines) { return lines + lines / 4 + 1; }

Admission::Admission(std::byte* memory, std::uint32_t admit_after, std::uint64_t most)
    : ready_(reinterpret_cast<std::uint64_t*>(memory)),
      sizes_(reinterpret_cast<Size*>(memory + kCacheLine)),
      entries_(reinterpret_cast<std::uint32_t*>(sizes_ + kParts)),
      admit_after_(admit_after),
      count_bits_(std::bit_width(admit_after - 1)),
      most_(most) {}

std::uint32_t Admission::tag_of(std::uint64_t hash) const {
  return static_cast<std::uint32_t>(hash >> (32 + count_bits_)) << count_bits_;
}

std::size_t Admission::part_of(std::uint64_t hash) const {
  return (hash >> (32 + count_bits_ - kPartBits)) % kParts;
}

bool Admission::put(Part part, std::uint32_t entry, std::uint64_t hoped) const {
  if (part.is_full() && part.find(entry) == 0) {
    const std::uint64_t lines = std::min(lines_after(part.lines()), ready());
    if (lines > part.lines()) {
      part.grow(lines);
    } else if (hoped > lines) {
      return false;
    } else {
      part.erase_one_near(entry);
    }
  }
  part.store(entry);
  return true;
}

Admission::Verdict Admission::count(Writer& writer, std::uint64_t word, std::uint64_t hoped) const {
  const std::uint64_t hash = Sharding::hash_of(word);
  const InnerLock lock(writer, lock_of(hash));
  const Part part(*this, part_of(hash));
  const std::uint32_t writes = part.count_in(part.find(tag_of(hash))) + 1;
  if (writes >= admit_after_) return Verdict::kDue;
  return put(part, tag_of(hash) | writes, hoped) ? Verdict::kWaits : Verdict::kLacksRoom;
}

void Admission::forget(Writer& writer, std::uint64_t word) const {
  const std::uint64_t hash = Sharding::hash_of(word);
  const InnerLock lock(writer, lock_of(hash));
  const Part part(*this, part_of(hash));
  if (const std::uint64_t slot = part.probe(tag_of(hash)); slot < part.slots() && part[slot] != 0)
    part.erase(slot);
}

bool Admission::add(Writer& writer, std::uint64_t listed, std::uint64_t hoped) const {
  const InnerLock lock(writer, lock_of(listed));
  const Part part(*this, part_of(listed));
  const std::uint32_t writes = part.count_in(static_cast<std::uint32_t>(listed));
  return writes == 0 || put(part, tag_of(listed) | writes, hoped);
}

bool Admission::is_due_within(std::uint64_t word, std::uint64_t writes) const {
  const std::uint64_t hash = Sharding::hash_of(word);
  const Part part(*this, part_of(hash));
  return part.count_in(part.find(tag_of(hash))) + writes >= admit_after_;
}

void Admission::list(std::size_t number, const std::function<void(std::uint64_t)>& visit) const {
  const Part part(*this, number);
  for (std::uint64_t slot = 0; slot < part.slots(); ++slot) {
    const std::uint32_t entry = peek(part[slot]);
    const std::uint64_t tag = entry >> count_bits_;
    if (entry != 0)
      visit((tag << kPartBits | number) << (32 + count_bits_ - kPartBits) | part.count_in(entry));
  }
}

std::uint64_t Admission::key_count() const {
  std::uint64_t count = 0;
  for (Size& size : std::span(sizes_, kParts)) count += peek(size.entries);
  return count;
}

std::uint64_t Admission::ready() const { return std::min(peek(*ready_), most_); }

void Admission::set_ready(std::uint64_t lines) const {
  std::atomic_ref(*ready_).store(lines, std::memory_order_release);
}

}  // namespace mvd::core
