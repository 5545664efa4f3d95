#include "ops/step_loops.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "base/scratch.h"
#include "ops/keyed.h"
#include "simd/look_ahead.h"
#include "store/initial_values.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/step_loops.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "ops/gradients-inl.h"
#include "ops/optimizers/formula-inl.h"
#include "simd/spans-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mvd::core::HWY_NAMESPACE {
namespace {

// A thread's working memory for one job.
template <class T>
struct Workspace {
  explicit Workspace(const Layout& layout) {
    thread_local Scratch<std::byte> scratch;
    const std::size_t row = redo_bytes(std::max<std::size_t>(layout.row_bytes, layout.block_bytes));
    const std::size_t commit = redo_bytes(layout.commit_bytes);
    std::byte* const at = scratch.take(row + commit + layout.record_bytes).data();
    gradient = reinterpret_cast<T*>(at);
    decayed = reinterpret_cast<T*>(at + row);
    record = at + row + commit;
  }

  T* gradient;
  T* decayed;
  std::byte* record;  // a hogwild table's redo buffer, or what a new key starts from
};

template <class T>
class Stepper {
 public:
  Stepper(const StepJob& job, const Workspace<T>& workspace)
      : job_(job),
        layout_(job.shard.layout()),
        data_(job.shard.stripes().data),
        mask_(job.shard.stripes().mask),
        planes_(1 + layout_.parts),
        row_values_(layout_.row_value_offset(job.method.worker, 0)),
        gradients_(job, job.shard.spec().cols, workspace.gradient),
        shares_start_(has_backups(job.shard) && layout_.states > 1),
        spare_(workspace.record) {
    for (std::size_t part = 0; part < layout_.parts; ++part)
      origins_[1 + part] = layout_.part_offset(job.method.worker, part);
    if (job.shard.stripes().words != nullptr)
      redo_ = writer_.emplace(job.shard.stripes(), job.caller).redo();
  }

  template <class F>
  void run(F& formula, std::uint64_t begin, std::uint64_t end) {
    const auto step = [&](const RowBatch& batch) { step_rows(formula, batch); };
    run(formula, std::cref(step), begin, end);
  }

 private:
  // Whole rows, each with the first entry that has a gradient for it.
  struct RowBatch {
    std::span<const std::uint64_t> rows;
    const std::uint32_t* first;
    const std::uint64_t* keys = nullptr;
    const Locations* locations = nullptr;
  };

  void run(AnyFormula<T>& formula, const std::function<void(const RowBatch&)>& step,
           std::uint64_t begin, std::uint64_t end) {
    formula_ = &formula;
    if (job_.is_range && job_.shard.spec().kind == MVD_KIND_ARRAY) return step_elements(begin, end);
    const auto ids = job_.repeats.distinct.subspan(begin, end - begin);
    const std::uint32_t* const first = job_.repeats.first.data() + begin;
    if (layout_.blocks_per_row > 1) return step_wide_rows({ids, first});
    if (job_.shard.index() == nullptr) return step({ids, first});
    for_each_chunk(*job_.shard.index(), {ids.data(), ids.size()},
                   [&](std::size_t at, const Ids& keys, const Locations& locations) {
                     std::array<std::uint64_t, Locations::kMost> rows;
                     std::copy_n(locations.rows.begin(), keys.count, rows.begin());
                     step({{rows.data(), keys.count}, first + at, &ids[at], &locations});
                   });
  }

  // The usual case, compiled for each optimizer: it has no calls and no loops over the parts.
  template <class F>
  [[gnu::flatten]] void step_rows(F& formula, const RowBatch batch) {
    constexpr std::size_t kPlanes = 1 + F::kParts;
    // Copies, because every store to a row could alias the originals.
    const std::size_t row_bytes = layout_.row_bytes;
    const std::size_t count = batch.rows.size();
    const Stripe* const words = job_.shard.stripes().words;
    auto* const row_values = reinterpret_cast<double*>(data_ + row_values_);
    std::array<std::byte*, kPlanes> planes;
    for (std::size_t plane = 0; plane < kPlanes; ++plane) planes[plane] = data_ + origins_[plane];
    const auto stripe = [&](std::size_t i) -> std::uint64_t {
      return batch.locations != nullptr ? batch.locations->stripes[i]
                                        : stripe_of(batch.rows[i] >> layout_.block_shift, mask_);
    };
    const RowFetcher fetcher(row_bytes);
    const auto fetch = [&](std::size_t i) MVD_INLINE_LAMBDA {
      fetcher.fetch<Intent::kWrite>(planes, batch.rows[i] * row_bytes);
      if (F::kHasRowValue) prefetch<Intent::kWrite>(row_values + batch.rows[i]);
      if (job_.has_far_gradients)
        fetcher.fetch<Intent::kRead>(
            reinterpret_cast<const std::byte*>(gradients_.row_of(batch.first[i])));
      if (writer_) prefetch<Intent::kWrite>(words + stripe(i));
    };
    const Bursts burst = bursts(row_bytes, kPlanes, count);
    for (std::size_t i = 0; i < burst.near; ++i) fetch(i);
    // The hardware follows a range that far ahead by itself.
    for (std::size_t i = 0, asked = job_.is_range ? SIZE_MAX : burst.near; i < count; ++i) {
      if (asked <= i + burst.lead) {
        for (const std::size_t end = std::min(count, asked + burst.rows); asked < end; ++asked) {
          burst.fetcher.fetch<Intent::kLater>(planes, batch.rows[asked] * row_bytes);
          if (F::kHasRowValue) prefetch<Intent::kLater>(row_values + batch.rows[asked]);
        }
      }
      if (i + burst.near < count) fetch(i + burst.near);
      for (std::uint32_t entry = batch.first[i]; entry != Repeats::kEnd;) {
        const Gradient<T> gradient = gradients_.take(entry);
        if (writer_) writer_->lock(stripe(i));
        if (batch.locations == nullptr || writer_->word() == batch.locations->words[i]) [[likely]] {
          step_row(formula, planes, row_bytes, batch.rows[i], gradient);
        } else {
          step_key(batch.keys[i], gradient);
        }
        if (writer_) writer_->unlock();
      }
    }
  }

  template <class F, std::size_t kPlanes>
  HWY_INLINE void step_row(F& formula, const std::array<std::byte*, kPlanes>& planes,
                           std::size_t row_bytes, std::uint64_t row, Gradient<T> gradient) {
    if constexpr (F::kHasBackups) {
      if (shares_start_ && !is_backup(*reinterpret_cast<const T*>(planes[1] + row * row_bytes)))
        share_start({row * row_bytes, row_bytes}, planes[0] + row * row_bytes);
    }
    Elements<T> elements{row_bytes / sizeof(T), gradient, {}, {}};
    std::array<T*, kPlanes> stored;
    std::array<T*, kPlanes> redone;
    std::array<Extent, kPlanes + F::kHasRowValue> pieces;
    for (std::size_t plane = 0; plane < kPlanes; ++plane) {
      elements.from[plane] = stored[plane] = reinterpret_cast<T*>(planes[plane] + row * row_bytes);
      elements.to[plane] = redone[plane] =
          reinterpret_cast<T*>(redo_ + plane * redo_bytes(row_bytes));
      pieces[plane] = {origins_[plane] + row * row_bytes, row_bytes};
    }
    double* const stored_value =
        reinterpret_cast<double*>(data_ + row_values_) + (F::kHasRowValue ? row : 0);
    const double value = formula.apply(elements, F::kHasRowValue ? *stored_value : 0);
    if constexpr (F::kHasRowValue) {
      *reinterpret_cast<double*>(redo_ + kPlanes * redo_bytes(row_bytes)) = value;
      pieces.back() = {row_values_ + row * sizeof(double), sizeof(double)};
    }
    if (writer_) writer_->commit(pieces);
    copy_each(redone, stored, elements.count);
    if constexpr (F::kHasRowValue) *stored_value = value;
    if (writer_) writer_->retire();
  }

  // The weights, the parts of the state and the row values that change together.
  struct Record {
    std::array<Extent, Slot::kMostExtents> pieces;
    std::size_t count;
    [[nodiscard]] std::span<const Extent> span() const { return {pieces.data(), count}; }
  };
  static_assert(1 + Optimizer::kMostParts + 1 <= Slot::kMostExtents);

  HWY_INLINE Record record_at(std::uint64_t offset, std::size_t bytes, std::uint64_t first_value,
                              std::size_t values) const {
    Record record;
    record.count = planes_;
    for (std::size_t plane = 0; plane < planes_; ++plane)
      record.pieces[plane] = {origins_[plane] + offset, bytes};
    if (layout_.values_per_row > 0) {
      record.pieces[record.count++] = {row_values_ + first_value * sizeof(double),
                                       values * sizeof(double)};
    }
    return record;
  }

  // Fills the redo buffer. The record's pieces are read at their offsets from `base`.
  void compute(const Record& record, const std::byte* base, Gradient<T> gradient) {
    const std::size_t bytes = record.pieces[0].bytes;
    Elements<T> elements{bytes / sizeof(T), gradient, {}, {}};
    for (std::size_t plane = 0; plane < planes_; ++plane) {
      elements.from[plane] = reinterpret_cast<const T*>(base + record.pieces[plane].offset);
      elements.to[plane] = reinterpret_cast<T*>(redo_ + plane * redo_bytes(bytes));
    }
    if (record.count == planes_) return static_cast<void>(formula_->apply(elements, 0));
    const auto* before = reinterpret_cast<const double*>(base + record.pieces[planes_].offset);
    auto* after = reinterpret_cast<double*>(redo_ + planes_ * redo_bytes(bytes));
    if (record.pieces[planes_].bytes > sizeof(double))
      return compute_alike(elements, before, after);
    *after = formula_->apply(elements, *before);
  }

  // Each element of an array has its own row value. Neighbours that agree go through the loop
  // together.
  void compute_alike(const Elements<T>& all, const double* before, double* after) {
    const bool alone = job_.shard.spec().optimizer()->needs_mean_square;
    for (std::size_t at = 0, end = 0; at < all.count; at = end) {
      for (end = at + 1; !alone && end < all.count && before[end] == before[at];) ++end;
      Elements<T> some{end - at, {all.gradient.values + at, all.gradient.factor}, {}, {}};
      for (std::size_t plane = 0; plane < planes_; ++plane) {
        some.from[plane] = all.from[plane] + at;
        some.to[plane] = all.to[plane] + at;
      }
      std::fill(after + at, after + end, formula_->apply(some, before[at]));
    }
  }

  // Before the first step moves a record's weights, they become the backup of each worker that has
  // none, so that its own first step corrects for what the others have done by then.
  HWY_NOINLINE void share_start(Extent place, const std::byte* weights) {
    const auto* const start = reinterpret_cast<const T*>(weights);
    for (std::uint64_t worker = 0; worker < layout_.states; ++worker) {
      if (worker == job_.method.worker) continue;
      const Extent piece{layout_.part_offset(worker, 0) + place.offset, place.bytes};
      auto* const backups = reinterpret_cast<T*>(data_ + piece.offset);
      T* const to = writer_ ? reinterpret_cast<T*>(redo_) : backups;
      for (std::size_t i = 0; i < place.bytes / sizeof(T); ++i)
        to[i] = is_backup(backups[i]) ? backups[i] : backup_of(start[i]);
      if (writer_) writer_->apply({&piece, 1});
    }
  }

  // The record's stripe is held, unless the table is hogwild.
  void step_record(const Record& record, Gradient<T> gradient) {
    if (const Extent place = record.pieces[0]; shares_start_) {
      const auto* const backups = reinterpret_cast<const T*>(data_ + record.pieces[1].offset);
      if (!std::all_of(backups, backups + place.bytes / sizeof(T), is_backup<T>))
        share_start(place, data_ + place.offset);
    }
    compute(record, data_, gradient);
    if (writer_) writer_->commit(record.span());
    const std::byte* from = redo_;
    for (const Extent& piece : record.span()) {
      LongSpan<T>(piece.bytes / sizeof(T))
          .copy(reinterpret_cast<const T*>(from), reinterpret_cast<T*>(data_ + piece.offset));
      from += redo_bytes(piece.bytes);
    }
    if (writer_) writer_->retire();
  }

  // The key's stripe is held, but the key may have moved, or be new.
  HWY_NOINLINE void step_key(std::uint64_t key, Gradient<T> gradient) {
    if (const std::uint64_t row = job_.shard.index()->find(key); row != kAbsent) {
      return step_record(record_at(row * layout_.row_bytes, layout_.row_bytes, row, 1), gradient);
    }
    const Record record = record_at(0, layout_.row_bytes, 0, 1);
    Record initial = record;
    for (std::size_t piece = 0; piece < record.count; ++piece)
      initial.pieces[piece].offset = piece * redo_bytes(layout_.row_bytes);
    std::memset(spare_, 0, layout_.record_bytes);
    fill_initial_row(job_.shard.spec(), key, spare_);
    compute(initial, spare_, gradient);
    insert_record(job_.shard, *writer_, key, record.span());
    if (shares_start_)
      share_start({job_.shard.index()->find(key) * layout_.row_bytes, layout_.row_bytes}, spare_);
  }

  void step_wide_rows(const RowBatch& batch) {
    for (std::size_t i = 0; i < batch.rows.size(); ++i) {
      const std::uint64_t offset = batch.rows[i] * layout_.row_bytes;
      for (std::uint32_t entry = batch.first[i]; entry != Repeats::kEnd;)
        step_chunks(offset, offset + layout_.row_bytes, gradients_.take(entry));
    }
  }

  void step_elements(std::uint64_t begin, std::uint64_t end) {
    const std::uint64_t per_block = layout_.block_bytes / sizeof(T);
    for (std::uint64_t stop = 0; begin < end; begin = stop) {
      stop = std::min(end, (begin / per_block + 1) * per_block);
      step_chunks(begin * sizeof(T), stop * sizeof(T),
                  gradients_.of_elements(begin - job_.first_element, stop - begin));
    }
  }

  // Bytes of an array, or all those of a row that is cut into chunks.
  HWY_NOINLINE void step_chunks(std::uint64_t offset, std::uint64_t end, Gradient<T> gradient) {
    const bool is_array = layout_.blocks_per_row == 1;
    std::uint64_t value = offset / layout_.row_bytes * layout_.values_per_row;
    while (offset < end) {
      const Layout::Position position = layout_.position_of(offset);
      const std::uint64_t stop = std::min(end, offset + layout_.block_bytes - position.skipped);
      if (writer_) writer_->lock(stripe_of(position.block, mask_));
      for (std::size_t room = kChunkBytes - position.skipped % kChunkBytes; offset < stop;
           room = kChunkBytes) {
        const std::size_t bytes = std::min(room, stop - offset);
        const std::size_t values = is_array ? bytes / sizeof(T) : 1;
        step_record(record_at(offset, bytes, value, values), gradient);
        offset += bytes;
        value += values;
        gradient.values += bytes / sizeof(T);
      }
      if (writer_) writer_->unlock();
    }
  }

  const StepJob& job_;
  const Layout& layout_;
  std::byte* const data_;
  const std::uint64_t mask_;
  const std::size_t planes_;  // the weights, and each part of the state
  std::array<std::uint64_t, 1 + Optimizer::kMostParts> origins_{};
  const std::uint64_t row_values_;
  const Gradients<T> gradients_;
  const bool shares_start_;
  AnyFormula<T>* formula_ = nullptr;
  std::optional<Writer> writer_;
  std::byte* const spare_;
  std::byte* redo_ = spare_;
};

template <class T>
void step_as(const StepJob& job, std::uint64_t begin, std::uint64_t end) {
  const Workspace<T> workspace(job.shard.layout());
  Stepper<T> stepper(job, workspace);
  with_formula<T>(job.method.parameters, workspace.decayed,
                  [&](auto& formula) { stepper.run(formula, begin, end); });
}

template <class T>
double bound_as(const T* values, std::size_t count) {
  constexpr std::size_t kLanes = kFullLanes<T>;
  const hn::ScalableTag<T> tag;
  std::size_t at = 0;
  // Sums that start at 1 are never denormal, which would be slow.
  T total = 1;
  if (count >= kLanes) {
    hn::Vec<decltype(tag)> sums[kMostVectors];  // NOLINT(modernize-avoid-c-arrays): as in ShortSpan
    for (auto& sum : sums) sum = hn::Set(tag, 1);
    // Several streams at once get more out of the memory than one does.
    constexpr std::size_t kStreams = kMostVectors / 2;
    const std::size_t length = count / (kMostVectors * kLanes) * 2 * kLanes;
    for (; at < length; at += 2 * kLanes) {
      HWY_UNROLL(8)
      for (std::size_t i = 0; i < kMostVectors; ++i) {
        const auto some = hn::LoadU(tag, values + at + i / 2 * length + i % 2 * kLanes);
        sums[i] = hn::MulAdd(some, some, sums[i]);
      }
    }
    at *= kStreams;
    auto all = hn::Zero(tag);
    for (const auto& sum : sums) all = hn::Add(all, sum);
    for (; at + kLanes <= count; at += kLanes) {
      const auto some = hn::LoadU(tag, values + at);
      all = hn::MulAdd(some, some, all);
    }
    total = hn::GetLane(hn::SumOfLanes(tag, all));
  }
  for (; at < count; ++at) total += values[at] * values[at];
  return total;
}

template <class T>
std::optional<Overflow> overflow_as(std::size_t cols, const StepInput& input) {
  thread_local Scratch<T> scratch;
  const Gradients<T> gradients(input, cols, scratch.take(cols).data());
  for (std::size_t i = 0; i < input.repeats.distinct.size(); ++i) {
    for (std::uint32_t entry = input.repeats.first[i]; entry != Repeats::kEnd;) {
      const Gradient<T> gradient = gradients.take(entry);
      for (std::size_t column = 0; column < cols; ++column) {
        const T slope = gradient.factor * gradient.values[column];
        if (!std::isfinite(slope * slope))
          return Overflow{input.repeats.distinct[i], column, slope};
      }
    }
  }
  return std::nullopt;
}

}  // namespace

double bound_on_target(mvd_type type, const void* values, std::size_t count) {
  return type == MVD_F32 ? bound_as(static_cast<const float*>(values), count)
                         : bound_as(static_cast<const double*>(values), count);
}

std::optional<Overflow> overflow_on_target(const Spec& spec, const StepInput& input) {
  return (spec.type == MVD_F32 ? overflow_as<float> : overflow_as<double>)(spec.cols, input);
}

void step_on_target(const StepJob& job, std::uint64_t begin, std::uint64_t end) {
  (job.shard.spec().type == MVD_F32 ? step_as<float> : step_as<double>)(job, begin, end);
}

}  // namespace mvd::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mvd::core {

HWY_EXPORT(bound_on_target);
HWY_EXPORT(overflow_on_target);
HWY_EXPORT(step_on_target);

double bound_of_squares(mvd_type type, const void* values, std::size_t count) {
  return HWY_DYNAMIC_DISPATCH(bound_on_target)(type, values, count);
}

std::optional<Overflow> find_overflow(const Spec& spec, const StepInput& input) {
  return HWY_DYNAMIC_DISPATCH(overflow_on_target)(spec, input);
}

void run_step(const StepJob& job, std::uint64_t begin, std::uint64_t end) {
  HWY_DYNAMIC_DISPATCH(step_on_target)(job, begin, end);
}

}  // namespace mvd::core
#endif
