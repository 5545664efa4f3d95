#include "table/step_loops.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "base/scratch.h"
#include "table/initial_values.h"
#include "table/keyed.h"
#include "table/look_ahead.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "table/step_loops.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "kernels/spans-inl.h"
#include "table/gradients-inl.h"
#include "table/optimizers/formula-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mvd::core::HWY_NAMESPACE {
namespace {

// A thread's working memory for one job.
template <class T>
struct Workspace {
  explicit Workspace(const Layout& layout) {
    struct alignas(kCacheLine) Line {
      std::array<std::byte, kCacheLine> bytes;
    };
    thread_local Scratch<Line> scratch;
    const std::size_t row = redo_bytes(std::max<std::size_t>(layout.row_bytes, layout.block_bytes));
    const std::size_t commit = redo_bytes(layout.commit_bytes);
    auto* at = reinterpret_cast<std::byte*>(
        scratch.take((row + commit + layout.record_bytes) / kCacheLine).data());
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
  Stepper(const StepJob& job, const Workspace<T>& workspace, Formula<T>& formula)
      : job_(job),
        layout_(job.shard.layout()),
        data_(job.shard.stripes().data),
        words_(job.shard.stripes().words),
        mask_(job.shard.stripes().mask),
        planes_(1 + layout_.parts),
        row_values_(layout_.row_value_offset(job.method.worker, 0)),
        gradients_(job, workspace.gradient),
        formula_(formula),
        fetcher_(layout_.row_bytes),
        spare_(workspace.record) {
    for (std::size_t part = 0; part < layout_.parts; ++part)
      origins_[1 + part] = layout_.part_offset(job.method.worker, part);
    if (words_ != nullptr) redo_ = writer_.emplace(job.shard.stripes(), job.caller).redo();
  }

  void run(std::uint64_t begin, std::uint64_t end) {
    if (job_.is_range) return step_elements(begin, end);
    const Ids ids{job_.repeats.distinct.data() + begin, end - begin};
    const std::uint32_t* const first = job_.repeats.first.data() + begin;
    if (job_.shard.index() == nullptr) return step_rows(ids, first);
    for_each_chunk(*job_.shard.index(), ids,
                   [&](std::size_t at, const Ids& keys, const Places& places) {
                     step_keys(keys, places, first + at);
                   });
  }

 private:
  // The weights, the parts of the state and the row values that change together.
  struct Record {
    std::array<Piece, Slot::kMostPieces> pieces;
    std::size_t count;
    [[nodiscard]] std::span<const Piece> span() const { return {pieces.data(), count}; }
  };
  static_assert(1 + Optimizer::kMostParts + 1 <= Slot::kMostPieces);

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
  HWY_INLINE void compute(const Record& record, const std::byte* base, Gradient<T> gradient) {
    const std::size_t bytes = record.pieces[0].bytes;
    Elements<T> elements{bytes / sizeof(T), gradient, {}, {}};
    for (std::size_t plane = 0; plane < planes_; ++plane) {
      elements.from[plane] = reinterpret_cast<const T*>(base + record.pieces[plane].offset);
      elements.to[plane] = reinterpret_cast<T*>(redo_ + plane * redo_bytes(bytes));
    }
    if (record.count == planes_) return static_cast<void>(formula_.apply(elements, 0));
    const auto* before = reinterpret_cast<const double*>(base + record.pieces[planes_].offset);
    auto* after = reinterpret_cast<double*>(redo_ + planes_ * redo_bytes(bytes));
    if (record.pieces[planes_].bytes > sizeof(double))
      return compute_alike(elements, before, after);
    *after = formula_.apply(elements, *before);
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
      std::fill(after + at, after + end, formula_.apply(some, before[at]));
    }
  }

  // The record's stripe is held, unless the table is hogwild.
  HWY_INLINE void step_record(const Record& record, Gradient<T> gradient) {
    compute(record, data_, gradient);
    if (writer_) writer_->commit(record.span());
    const std::byte* from = redo_;
    for (const Piece& piece : record.span()) {
      LongSpan<T>(piece.bytes / sizeof(T))
          .copy(reinterpret_cast<const T*>(from), reinterpret_cast<T*>(data_ + piece.offset));
      from += redo_bytes(piece.bytes);
    }
    if (writer_) writer_->retire();
  }

  template <Intent kIntent>
  HWY_INLINE void fetch(std::uint64_t row) const {
    for (std::size_t plane = 0; plane < planes_; ++plane)
      fetcher_.fetch<kIntent>(data_ + origins_[plane] + row * layout_.row_bytes);
    if (layout_.values_per_row > 0)
      prefetch<kIntent>(data_ + row_values_ + row * layout_.values_per_row * sizeof(double));
  }

  // Calls work(i, gradient) for each step that the i-th row takes, having asked for the row in
  // time.
  template <class Row, class StripeOf, class Work>
  HWY_INLINE void for_each_step(std::span<const Row> rows, const std::uint32_t* first,
                                const StripeOf& stripe, const Work& work) {
    const Distances ahead = distances(fetcher_.bytes() * planes_, rows.size());
    for (std::size_t i = 0; i < ahead.far; ++i) fetch<Intent::kLater>(rows[i]);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      if (i + ahead.far < rows.size()) fetch<Intent::kLater>(rows[i + ahead.far]);
      if (i + ahead.near < rows.size()) {
        fetch<Intent::kWrite>(rows[i + ahead.near]);
        if (writer_) prefetch<Intent::kWrite>(words_ + stripe(i + ahead.near));
      }
      for (std::uint32_t entry = first[i]; entry != Repeats::kEnd;) work(i, gradients_.take(entry));
    }
  }

  void step_rows(const Ids& ids, const std::uint32_t* first) {
    const std::span rows(static_cast<const std::uint64_t*>(ids.data), ids.count);
    const auto stripe = [&](std::size_t i) {
      return stripe_of(rows[i] >> layout_.block_shift, mask_);
    };
    for_each_step(rows, first, stripe, [&](std::size_t i, Gradient<T> gradient) MVD_INLINE_LAMBDA {
      const std::uint64_t offset = rows[i] * layout_.row_bytes;
      if (layout_.blocks_per_row > 1) [[unlikely]]
        return step_chunks(offset, offset + layout_.row_bytes, gradient);
      if (writer_) writer_->lock(stripe(i));
      step_record(record_at(offset, layout_.row_bytes, rows[i], 1), gradient);
      if (writer_) writer_->unlock();
    });
  }

  void step_keys(const Ids& keys, const Places& places, const std::uint32_t* first) {
    const auto stripe = [&](std::size_t i) { return places.stripes[i]; };
    for_each_step(std::span(places.rows).first(keys.count), first, stripe,
                  [&](std::size_t i, Gradient<T> gradient) MVD_INLINE_LAMBDA {
                    writer_->lock(stripe(i));
                    const std::uint64_t row = writer_->word() == places.words[i]
                                                  ? places.rows[i]
                                                  : job_.shard.index()->find(keys[i]);
                    if (row != kAbsent) [[likely]] {
                      step_record(record_at(row * layout_.row_bytes, layout_.row_bytes, row, 1),
                                  gradient);
                    } else {
                      step_new_key(keys[i], gradient);
                    }
                    writer_->unlock();
                  });
  }

  HWY_NOINLINE void step_new_key(std::uint64_t key, Gradient<T> gradient) {
    const Record record = record_at(0, layout_.row_bytes, 0, 1);
    Record initial = record;
    for (std::size_t piece = 0; piece < record.count; ++piece)
      initial.pieces[piece].offset = piece * redo_bytes(layout_.row_bytes);
    std::memset(spare_, 0, layout_.record_bytes);
    fill_initial_row(job_.shard.spec(), key, spare_);
    compute(initial, spare_, gradient);
    insert_record(job_.shard, *writer_, key, record.span());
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
  const Stripe* const words_;
  const std::uint64_t mask_;
  const std::size_t planes_;  // the weights, and each part of the state
  std::array<std::uint64_t, 1 + Optimizer::kMostParts> origins_{};
  const std::uint64_t row_values_;
  const Gradients<T> gradients_;
  Formula<T>& formula_;
  const RowFetcher fetcher_;
  std::optional<Writer> writer_;
  std::byte* const spare_;
  std::byte* redo_ = spare_;
};

template <class T>
void step_as(const StepJob& job, std::uint64_t begin, std::uint64_t end) {
  const Workspace<T> workspace(job.shard.layout());
  const auto run = [&](Formula<T>& formula) {
    Stepper<T>(job, workspace, formula).run(begin, end);
  };
  with_formula<T>(job.method.parameters, workspace.decayed, std::cref(run));
}

}  // namespace

void step_on_target(const StepJob& job, std::uint64_t begin, std::uint64_t end) {
  (job.shard.spec().type == MVD_F32 ? step_as<float> : step_as<double>)(job, begin, end);
}

}  // namespace mvd::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mvd::core {

HWY_EXPORT(step_on_target);

void run_step(const StepJob& job, std::uint64_t begin, std::uint64_t end) {
  HWY_DYNAMIC_DISPATCH(step_on_target)(job, begin, end);
}

}  // namespace mvd::core
#endif
