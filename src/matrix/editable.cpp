#include "matrix/editable.h"

#include <algorithm>

#include "base/error.h"
#include "matrix/build.h"

namespace mvd::core {

EditableSparse::EditableSparse(SparseData data)
    : data_(std::make_shared<SparseData>(std::move(data))), view_(data_->view()) {}

void EditableSparse::settle() const {
  const std::lock_guard lock(settling_);
  if (settled_) return;
  std::fill(data_->offsets.begin() + open_line_ + 1, data_->offsets.end(), entries());
  view_ = data_->view();
  settled_.store(true, std::memory_order_release);
}

void EditableSparse::replace(SparseData data) {
  data_ = std::make_shared<SparseData>(std::move(data));
  view_ = data_->view();
  settled_ = true;
}

// These two are for CSR and CSC.
void EditableSparse::find_open_line() {
  if (!settled_.load(std::memory_order_relaxed)) return;
  const Buffer<std::uint64_t>& offsets = data_->offsets;
  open_line_ =
      entries() == 0 ? 0 : std::ranges::lower_bound(offsets, entries()) - offsets.begin() - 1;
}

void EditableSparse::begin_edit() {
  if (data_.use_count() > 1) replace(convert(view(), shape()));
  find_open_line();
  settled_.store(false, std::memory_order_relaxed);
}

void EditableSparse::append(std::uint64_t row, std::uint64_t col, double value) {
  if (shape().has_blocks())
    fail(MVD_INVALID, "entries can be appended to CSR and CSC, not to {}",
         format_name(shape().format));
  if (row >= shape().rows || col >= shape().cols) {
    fail(MVD_INVALID, "entry ({}, {}) is outside the {} x {} matrix", row, col, shape().rows,
         shape().cols);
  }
  find_open_line();
  const bool by_rows = shape().by_rows();
  const std::uint64_t line = by_rows ? row : col;
  const std::uint64_t index = by_rows ? col : row;
  const std::uint64_t count = data_->indices.size();
  if (count > 0 &&
      std::pair(line, index) <= std::pair(open_line_, std::uint64_t{data_->indices.back()})) {
    fail(MVD_INVALID, "entry ({}, {}) does not come after ({}, {}); {} is appended to {} by {}",
         row, col, by_rows ? open_line_ : data_->indices.back(),
         by_rows ? data_->indices.back() : open_line_, format_name(shape().format),
         by_rows ? "row" : "column", by_rows ? "row" : "column");
  }
  begin_edit();
  SparseData& data = *data_;
  data.indices.reserve(count + 1);  // first, so that a failure leaves the two arrays alike
  data.resize_entries(count + 1);
  while (open_line_ < line) data.offsets[++open_line_] = count;
  data.indices.back() = static_cast<std::uint32_t>(index);
  visit_floating(shape().type,
                 [&]<class T>(T) { data.values_as<T>()[count] = static_cast<T>(value); });
}

void EditableSparse::resize(std::uint64_t rows, std::uint64_t cols, std::uint64_t reserve) {
  const SparseShape wanted = SparseShape::checked(shape().format, shape().type, rows, cols);
  const std::uint64_t value_bytes = checked_bytes(wanted.type, reserve, 1);
  if (wanted.has_blocks() || rows < shape().rows || cols < shape().cols) {
    const Slice kept = slice(view(), mvd_range(0, std::min(rows, shape().rows)),
                             mvd_range(0, std::min(cols, shape().cols)));
    SparseData data = convert(kept.view, wanted);
    if (!wanted.has_blocks()) data.indices.reserve(reserve);
    data.values.reserve(value_bytes);
    return replace(std::move(data));
  }
  // In place, so that a matrix can grow a row at a time.
  begin_edit();
  data_->indices.reserve(reserve);
  data_->values.reserve(value_bytes);
  data_->offsets.reserve(wanted.outer() + 1);
  data_->labels.grow(rows);
  data_->offsets.resize(wanted.outer() + 1);
  data_->shape = wanted;
}

void EditableSparse::clear() {
  if (data_.use_count() > 1 || shape().has_blocks()) {
    SparseData data = SparseData::empty(shape());
    data.labels = LabelData::copy_of(data_->labels.view(), shape().rows);
    return replace(std::move(data));
  }
  data_->resize_entries(0);
  open_line_ = 0;
  settled_ = false;
}

}  // namespace mvd::core
