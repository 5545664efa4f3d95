// The one way to see a table's values: note the stripe's word, use them where they lie, and keep
// the result if the word is unchanged. It is compiled once for each SIMD target, so that kernels
// are inlined into it.
//
// `use` gets the values. It may get them a second time, and its last call counts. One that reads
// narrow values as they are stored has of_copy(), for when they come as they are computed.
#if defined(MVD_STORE_READ_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MVD_STORE_READ_INL_H_
#undef MVD_STORE_READ_INL_H_
#else
#define MVD_STORE_READ_INL_H_
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <utility>

#include "store/row_map.h"

HWY_BEFORE_NAMESPACE();
namespace mvd::core::HWY_NAMESPACE {

// Access::kLocked reads a hogwild table too, whose one stripe is never taken.
template <Access kAccess, std::size_t kRowBytes = 0>
class Reader : public RowMap<kRowBytes> {
 public:
  HWY_INLINE explicit Reader(const RowMap<kRowBytes>& rows) : RowMap<kRowBytes>(rows) {}

  // One try. Not zero if its result is of no worth, so that a loop can OR several with no branch.
  template <class Use>
  [[nodiscard]] HWY_INLINE std::uint64_t try_read(Row row, const Use& use) const {
    static_assert(kAccess != Access::kAny);
    const std::byte* const values = this->data_ + row.id * this->stride();
    if constexpr (kAccess == Access::kHogwild) {
      use(values);
      return 0;
    } else {
      const Stripe& stripe = this->words_[this->stripe_of(row)];
      const std::uint64_t word = stripe.load(std::memory_order_acquire);
      use(values);
      return change_since(stripe, word);
    }
  }

  template <class Use>
  HWY_INLINE void read(Row row, const Caller& caller, const Use& use) const {
    if (try_read(row, use) != 0) [[unlikely]]
      use_copy(use, cold::copy_of(this->store_, this->run_of(row.id), caller));
  }

  template <class Use>
  [[nodiscard]] HWY_INLINE std::uint64_t try_read(const Located& key, const Use& use) const {
    static_assert(kAccess != Access::kAny);
    use(this->data_ + key.row * this->stride());
    std::atomic_thread_fence(std::memory_order_acquire);
    return this->words_[key.stripe].load(std::memory_order_relaxed) ^ key.word;
  }

  // False if the key is absent, though `use` may have been called.
  template <class Use>
  [[nodiscard]] HWY_INLINE bool read(const Located& key, const Caller& caller,
                                     const Use& use) const {
    if (try_read(key, use) == 0) [[likely]]
      return true;
    const std::byte* const copy = cold::copy_of(this->store_, key.key(), caller);
    if (copy != nullptr) use_copy(use, copy);
    return copy != nullptr;
  }

  // Calls use(values, their run). Each block's share of the run is from one instant.
  template <class Use>
  HWY_INLINE void read(Run run, const Caller& caller, const Use& use) const {
    if (kAccess == Access::kHogwild) return use(this->data_ + run.begin, run);
    while (run.begin < run.end) {
      const Layout::Position start = this->store_.layout().position_of(run.begin);
      const std::uint64_t end = std::min(run.end, run.begin + start.run);
      read_blocks(start, {std::exchange(run.begin, end), end}, caller, use);
    }
  }

 private:
  template <class Use>
  HWY_INLINE static void use_copy(const Use& use, const std::byte* values) {
    if constexpr (requires { use.of_copy(values); }) {
      use.of_copy(values);
    } else {
      use(values);
    }
  }

  // Many blocks in one go, and then again those that were written meanwhile.
  template <class Use>
  HWY_INLINE void read_blocks(const Layout::Position& start, Run run, const Caller& caller,
                              const Use& use) const {
    constexpr std::size_t kGroupBytes = 32 << 10;
    std::array<std::uint64_t, 64> words;
    const std::size_t block_bytes = this->store_.layout().block_bytes;
    const std::size_t most = std::clamp<std::size_t>(kGroupBytes / block_bytes, 1, words.size());
    const std::uint64_t blocks = (start.skipped + run.bytes() + block_bytes - 1) / block_bytes;
    const auto offset_of = [&](std::uint64_t block) MVD_INLINE_LAMBDA {
      return std::min(run.begin + std::max(block * block_bytes, start.skipped) - start.skipped,
                      run.end);
    };
    const auto stripe = [&](std::uint64_t block) MVD_INLINE_LAMBDA {
      return this->words_ + core::stripe_of(start.block + block, this->mask_);
    };
    for (std::uint64_t first = 0; first < blocks; first += most) {
      const std::size_t count = std::min(most, blocks - first);
      for (std::size_t i = 0; i < count; ++i)
        words[i] = stripe(first + i)->load(std::memory_order_acquire);
      const Run group{offset_of(first), offset_of(first + count)};
      use(kAccess == Access::kAny ? RecordView(this->store_, group).values()
                                  : this->data_ + group.begin,
          group);
      for (std::size_t i = 0; i < count; ++i) {
        if (was_stable(*stripe(first + i), words[i])) continue;
        hwy::FlushStream();  // in case the first result is still on its way round the cache
        const Run block{offset_of(first + i), offset_of(first + i + 1)};
        use(cold::copy_of(this->store_, block, caller), block);
      }
    }
  }
};

}  // namespace mvd::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
