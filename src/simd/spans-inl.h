// Copies and sums of spans, compiled once for each SIMD target.
//
// No kernel touches a byte outside its spans, whose neighbours belong to other writers. A length
// that is not a whole number of vectors ends with a vector that overlaps the one before.
//
// The span classes have the same three operations, on spans of the length they were made with:
//   copy(from, to);  sum(a, b, to), where `to` may be `a`;
//   repeat(last, to), which stores the latest result once more; `last` is where it went before.
// For floats they also keep a running total, in registers or else at `total`:
//   start(total);  accumulate(factor, from, total);  finish(total).
// What is accumulated may be narrower, as load_as() takes it.
// A short span's total can also be scaled, merged with another, and added to memory.

#if defined(MVD_SIMD_SPANS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MVD_SIMD_SPANS_INL_H_
#undef MVD_SIMD_SPANS_INL_H_
#else
#define MVD_SIMD_SPANS_INL_H_
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "simd/narrow-inl.h"
#include "simd/prefetch.h"

HWY_BEFORE_NAMESPACE();
namespace mvd::core::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
inline constexpr std::size_t kFullLanes = hn::MaxLanes(hn::ScalableTag<T>());

// Up to kLanes * kVectors elements and more than half as many, held in registers. With kExact it is
// that many, and every offset is a constant.
template <class T, std::size_t kLanes, std::size_t kVectors, bool kExact>
class ShortSpan {
 public:
  using Lane = T;
  static constexpr std::size_t kFixedBytes = kExact ? kLanes * kVectors * sizeof(T) : 0;
  static constexpr std::size_t kRegisters = kVectors;

  HWY_INLINE explicit ShortSpan(std::size_t length) : last_(length - kLanes) {}

  HWY_INLINE void copy(const T* from, T* to) {
    load(from);
    repeat(nullptr, to);
  }

  HWY_INLINE void sum(const T* a, const T* b, T* to) {
    HWY_UNROLL(16)
    for (std::size_t i = 0; i < kVectors; ++i) {
      held_[i] = hn::Add(hn::LoadU(Tag(), a + offset(i)), hn::LoadU(Tag(), b + offset(i)));
    }
    repeat(nullptr, to);
  }

  HWY_INLINE void repeat(const T* /*last*/, T* to) const {
    HWY_UNROLL(16)
    for (std::size_t i = 0; i < kVectors; ++i) hn::StoreU(held_[i], Tag(), to + offset(i));
  }

  HWY_INLINE void stream(T* aligned) const {
    static_assert(kExact);
    HWY_UNROLL(16)
    for (std::size_t i = 0; i < kVectors; ++i) hn::Stream(held_[i], Tag(), aligned + offset(i));
  }

  HWY_INLINE void start(T* /*total*/) {
    HWY_UNROLL(16)
    for (std::size_t i = 0; i < kVectors; ++i) held_[i] = hn::Zero(Tag());
  }

  template <class From>
  HWY_INLINE void accumulate(T factor, const From* from, T* /*total*/) {
    HWY_UNROLL(16)
    for (std::size_t i = 0; i < kVectors; ++i) {
      held_[i] = hn::MulAdd(hn::Set(Tag(), factor), load_as(Tag(), from + offset(i)), held_[i]);
    }
  }

  HWY_INLINE void finish(T* total) const { repeat(nullptr, total); }

  HWY_INLINE void load(const T* from) {
    HWY_UNROLL(16)
    for (std::size_t i = 0; i < kVectors; ++i) held_[i] = hn::LoadU(Tag(), from + offset(i));
  }

  HWY_INLINE void scale(T factor) {
    HWY_UNROLL(16)
    for (std::size_t i = 0; i < kVectors; ++i) held_[i] = hn::Mul(hn::Set(Tag(), factor), held_[i]);
  }

  HWY_INLINE void merge(const ShortSpan& other) {
    HWY_UNROLL(16)
    for (std::size_t i = 0; i < kVectors; ++i) held_[i] = hn::Add(held_[i], other.held_[i]);
  }

  // Where the last vector may overlap another, every load comes before the stores.
  HWY_INLINE void add_to(T factor, T* to) const {
    ShortSpan sum = *this;
    HWY_UNROLL(16)
    for (std::size_t i = 0; i < kVectors; ++i) {
      sum.held_[i] = hn::MulAdd(hn::Set(Tag(), factor), held_[i], hn::LoadU(Tag(), to + offset(i)));
      if constexpr (kExact) hn::StoreU(sum.held_[i], Tag(), to + offset(i));
    }
    if constexpr (!kExact) sum.finish(to);
  }

 private:
  using Tag = hn::CappedTag<T, kLanes>;

  [[nodiscard]] HWY_INLINE std::size_t offset(std::size_t i) const {
    return kExact || 2 * i < kVectors ? i * kLanes : std::min(i * kLanes, last_);
  }

  std::size_t last_;
  hn::Vec<Tag> held_[kVectors];  // NOLINT(modernize-avoid-c-arrays): std::array drops the target
};

// Any number of elements.
template <class T>
class LongSpan {
 public:
  using Lane = T;
  static constexpr std::size_t kFixedBytes = 0;

  HWY_INLINE explicit LongSpan(std::size_t length) : length_(length) {}

  HWY_INLINE void copy(const T* from, T* to) const { apply<kCopy>(from, from, to); }
  HWY_INLINE void sum(const T* a, const T* b, T* to) const { apply<kSum>(a, b, to); }
  HWY_INLINE void repeat(const T* last, T* to) const { copy(last, to); }

  HWY_INLINE void start(T* total) const { std::fill_n(total, length_, T{0}); }
  template <class From>
  HWY_INLINE void accumulate(T factor, const From* from, T* total) const {
    apply<kScaledSum>(total, from, total, factor);
  }
  HWY_INLINE void finish(T* /*total*/) const {}

 private:
  enum Operation { kCopy, kSum, kScaledSum };

  template <Operation kOperation, class Tag, class B>
  HWY_INLINE static hn::Vec<Tag> value(Tag tag, const T* a, const B* b, T factor, std::size_t at) {
    if constexpr (kOperation == kScaledSum) {
      return hn::MulAdd(hn::Set(tag, factor), load_as(tag, b + at), hn::LoadU(tag, a + at));
    }
    if constexpr (kOperation == kSum) {
      return hn::Add(hn::LoadU(tag, a + at), load_as(tag, b + at));
    }
    return hn::LoadU(tag, a + at);
  }

  template <Operation kOperation, std::size_t kLanes = kFullLanes<T>, class B>
  HWY_INLINE void apply(const T* a, const B* b, T* to, T factor = 1) const {
    if (length_ < kLanes) {
      if constexpr (kLanes > 1) apply<kOperation, kLanes / 2>(a, b, to, factor);
      return;
    }
    const hn::CappedTag<T, kLanes> tag;
    const std::size_t last = length_ - kLanes;
    std::size_t at = 0;
    if constexpr (kLanes == kFullLanes<T>) {
      constexpr std::size_t kStepBytes = 2 * kCacheLine;
      constexpr std::size_t kStep = kStepBytes / sizeof(T);
      for (const std::size_t end = length_ % kLanes == 0 ? length_ : last; at + kStep <= end;
           at += kStep) {
        HWY_UNROLL(8)
        for (std::size_t i = 0; i < kStep; i += kLanes) {
          hn::StoreU(value<kOperation>(tag, a, b, factor, at + i), tag, to + at + i);
        }
      }
      if (at == length_) return;
    }
    // In place, the loop below changes the elements that this overlaps. Any earlier, the load would
    // break the stream that the hardware follows, and cost a third.
    const auto tail = value<kOperation>(tag, a, b, factor, last);
    for (; at < last; at += kLanes) {
      hn::StoreU(value<kOperation>(tag, a, b, factor, at), tag, to + at);
      if constexpr (kLanes < kFullLanes<T>) break;  // it is shorter than two of these vectors
    }
    hn::StoreU(tail, tag, to + last);
  }

  std::size_t length_;
};

inline constexpr std::size_t kMostVectors = 8;  // leaves registers free on AVX2, which has 16

template <class T, std::size_t kLength, std::size_t kLanes = std::min(kLength, kFullLanes<T>)>
using ExactSpan = ShortSpan<T, kLanes, kLength / kLanes, true>;

// Returns Use<Span>::kValue, for the span class that suits `length` best. This one takes at most
// kMostVectors vectors.
template <class T, template <class> class Use, std::size_t kLength = 1>
auto for_short_length(std::size_t length) {
  if constexpr (kLength > 2) {
    constexpr std::size_t kFewer = std::min(kLength / 2, kFullLanes<T>);
    if (length < kLength) return Use<ShortSpan<T, kFewer, kLength / kFewer, false>>::kValue;
  }
  if constexpr (kLength < kMostVectors * kFullLanes<T>) {
    if (length > kLength) return for_short_length<T, Use, 2 * kLength>(length);
  }
  return Use<ExactSpan<T, kLength>>::kValue;
}

template <class T, template <class> class Use>
auto for_length(std::size_t length) {
  return length > kMostVectors * kFullLanes<T> ? Use<LongSpan<T>>::kValue
                                               : for_short_length<T, Use>(length);
}

// The same with fewer classes to compile: short spans only for powers of two.
template <class T, template <class> class Use, std::size_t kLength = 1>
auto for_usual_length(std::size_t length) {
  if constexpr (kLength > kMostVectors * kFullLanes<T>) {
    return Use<LongSpan<T>>::kValue;
  } else {
    if (length == kLength) return Use<ExactSpan<T, kLength>>::kValue;
    return for_usual_length<T, Use, 2 * kLength>(length);
  }
}

inline constexpr std::size_t kUnrolledVectors = 4;

// Several copies of one length, in one loop.
template <class T, std::size_t kCount>
HWY_INLINE void copy_each(const std::array<T*, kCount>& from, const std::array<T*, kCount>& to,
                          std::size_t length) {
  const hn::ScalableTag<T> tag;
  std::size_t at = 0;
  if (constexpr std::size_t kAtOnce = kUnrolledVectors * kFullLanes<T>; length % kAtOnce == 0) {
    for (ExactSpan<T, kAtOnce> span(kAtOnce); at < length; at += kAtOnce) {
      for (std::size_t i = 0; i < kCount; ++i) span.copy(from[i] + at, to[i] + at);
    }
    return;
  }
  for (; at + kFullLanes<T> <= length; at += kFullLanes<T>) {
    for (std::size_t i = 0; i < kCount; ++i)
      hn::StoreU(hn::LoadU(tag, from[i] + at), tag, to[i] + at);
  }
  for (std::size_t i = 0; at < length && i < kCount; ++i)
    std::memcpy(to[i] + at, from[i] + at, (length - at) * sizeof(T));
}

// A copy that goes around the cache, for results too large to stay in it. End with
// hwy::FlushStream() before anything else stores to the same place.
HWY_INLINE void copy_streaming(const std::uint32_t* from, std::uint32_t* to, std::size_t length) {
  constexpr std::size_t kLanes = kFullLanes<std::uint32_t>;
  constexpr std::size_t kLine = 64 / sizeof(std::uint32_t);
  const hn::ScalableTag<std::uint32_t> tag;
  const std::size_t misalignment = reinterpret_cast<std::uintptr_t>(to) / sizeof *to % kLine;
  std::size_t at = std::min(length, (kLine - misalignment) % kLine);
  LongSpan<std::uint32_t>(at).copy(from, to);

  // A load waits for an earlier store to the same offset in any page, and malloc puts large buffers
  // just 16 bytes after a table's offset. So several vectors are loaded before any is stored.
  constexpr std::size_t kStep = 4 * kLanes;
  ExactSpan<std::uint32_t, kStep> span(kStep);
  const std::size_t parts = streams_at_once();
  const std::size_t part = (length - at) / parts / kStep * kStep;
  for (std::size_t step = at; step < at + part; step += kStep) {
    for (std::size_t i = step; i < at + parts * part; i += part) {
      span.load(from + i);
      prefetch<Intent::kRead>(reinterpret_cast<const std::byte*>(from + i + 2 * kStep),
                              kStep * sizeof *from);
      span.stream(to + i);
    }
  }
  at += parts * part;
  for (const std::size_t end = at + (length - at) / kLine * kLine; at < end; at += kLanes) {
    hn::Stream(hn::LoadU(tag, from + at), tag, to + at);
  }
  LongSpan<std::uint32_t>(length - at).copy(from + at, to + at);
}

}  // namespace mvd::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
