#include "sparse.h"

#include "base/error.h"

namespace mvd::client {

Sparse::Sparse(core::SparseData data)
    : editable_(std::make_unique<core::EditableSparse>(std::move(data))) {}

Sparse::Sparse(const core::Sparse& view, std::shared_ptr<const core::Image> image,
               std::shared_ptr<Session> session)
    : view_(view),
      may_lack_entries_(!image->is_whole()),
      image_(std::move(image)),
      session_(std::move(session)) {}

Sparse::Sparse(const core::Sparse& view, const Sparse& whole)
    : view_(view),
      arrays_(whole.editable_ ? whole.editable_->share() : whole.arrays_),
      bounds_(whole.bounds_),
      image_(whole.image_),
      session_(whole.session_) {}

Sparse Sparse::slice(const mvd_rows& rows, const mvd_rows& cols) const {
  if (may_lack_entries_) {
    const mvd_rows all = mvd_all_rows();
    image_->fetch(
        core::slice(view_, view_.by_rows() ? rows : all, view_.by_rows() ? all : cols).view);
  }
  core::Slice part = core::slice(placed_view(), rows, cols);
  Sparse result(part.view, *this);
  if (!part.bounds.empty())
    result.bounds_ = std::make_shared<core::Buffer<std::uint64_t>>(std::move(part.bounds));
  return result;
}

Sparse Sparse::transposed() const {
  Sparse result(placed_view().t(), *this);
  result.may_lack_entries_ = may_lack_entries_;
  return result;
}

// Without view(), which between appends would go through all the lines.
mvd_sparse_info Sparse::info() const {
  const core::SparseShape& shape = editable_ ? editable_->shape() : view_;
  return {.size = 0,
          .format = shape.format,
          .type = shape.type,
          .rows = shape.rows,
          .cols = shape.cols,
          .entries = editable_ ? editable_->entries() : view_.entries};
}

const core::Sparse& Sparse::writable_view() const {
  if (image_)
    core::fail(MVD_READ_ONLY,
               "a published matrix, or one in a batch, never changes; change a copy");
  return view();
}

core::EditableSparse& Sparse::editable() const {
  if (editable_) return *editable_;
  static_cast<void>(writable_view());
  core::fail(MVD_READ_ONLY, "a view cannot be edited; edit its matrix, or a copy");
}

}  // namespace mvd::client
