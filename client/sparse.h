#pragma once

#include <memory>

#include "cluster/publish.h"
#include "matrix/editable.h"
#include "session.h"

namespace mvd::client {

// A sparse matrix as a handle has it: a private one, a view of one, or part of an image.
class Sparse {
 public:
  explicit Sparse(core::SparseData data);
  // `session` may be null. It sets the budget of threads.
  Sparse(const core::Sparse& view, std::shared_ptr<const core::Image> image,
         std::shared_ptr<Session> session);

  [[nodiscard]] Sparse slice(const mvd_rows& rows, const mvd_rows& cols) const;
  [[nodiscard]] Sparse transposed() const;

  [[nodiscard]] const core::Sparse& view() const {
    if (may_lack_entries_) [[unlikely]]
      image_->fetch(view_);
    return placed_view();
  }
  [[nodiscard]] mvd_sparse_info info() const;
  [[nodiscard]] bool outdated() const { return image_ && image_->outdated(); }
  [[nodiscard]] const std::shared_ptr<Session>& session() const { return session_; }

  // These throw MVD_READ_ONLY: the first for any view, the second for one of an image.
  [[nodiscard]] core::EditableSparse& editable() const;
  [[nodiscard]] const core::Sparse& writable_view() const;

 private:
  Sparse(const core::Sparse& view, const Sparse& whole);
  [[nodiscard]] const core::Sparse& placed_view() const {
    return editable_ ? editable_->view() : view_;
  }

  std::unique_ptr<core::EditableSparse> editable_;
  core::Sparse view_{};            // unless it is editable
  bool may_lack_entries_ = false;  // all of a matrix on another machine; a slice has its own
  // What keeps the view's memory alive:
  std::shared_ptr<const void> arrays_;
  std::shared_ptr<const core::Buffer<std::uint64_t>> bounds_;
  std::shared_ptr<const core::Image> image_;
  std::shared_ptr<Session> session_;
};

}  // namespace mvd::client
