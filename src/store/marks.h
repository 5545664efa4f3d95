#pragma once

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "simd/prefetch.h"

namespace mvd::core {

// A bit for each block of a table, which a writer sets before it commits and while it holds the
// block's lock. The daemon's Tracker clears them. A false mark is harmless.
//
// A line before them says whether anyone has ever looked, so other tables pay for no cache miss.
class Marks {
 public:
  static constexpr std::uint64_t bytes_for(std::uint64_t blocks) {
    return kCacheLine + (blocks + kInAWord - 1) / kInAWord * sizeof(Word);
  }

  [[gnu::always_inline]] explicit Marks(std::byte* plane) : kept_(reinterpret_cast<Word*>(plane)) {}

  // The loads are ordered after the taking of the lock; and the tracker's stores before its look at
  // the locks. So a writer that sees an old word is one that the tracker then waits for.
  [[gnu::always_inline]] void set(std::uint64_t block) const {
    if (kept_->load() == 0) return;
    // Only a block's first write after a save pays for a locked instruction. The words are few
    // enough to stay in the cache: prefetching them measured slower.
    if ((word_of(block).load() >> block % kInAWord & 1) == 0) [[unlikely]]
      word_of(block).fetch_or(std::uint64_t{1} << block % kInAWord);
  }

  void keep() const { kept_->store(1); }
  // Calls visit(block) for each mark in the words of so many blocks, and clears it.
  template <class Visit>
  void take(std::uint64_t blocks, const Visit& visit) const {
    for (std::uint64_t first = 0; first < blocks; first += kInAWord) {
      if (word_of(first).load(std::memory_order_relaxed) == 0) continue;
      for (std::uint64_t bits = word_of(first).exchange(0); bits != 0; bits &= bits - 1)
        visit(first + std::countr_zero(bits));
    }
  }

 private:
  using Word = std::atomic<std::uint64_t>;
  static constexpr std::uint64_t kInAWord = 64;

  [[nodiscard, gnu::always_inline]] Word& word_of(std::uint64_t block) const {
    return kept_[kCacheLine / sizeof(Word) + block / kInAWord];
  }

  Word* kept_;
};

}  // namespace mvd::core
