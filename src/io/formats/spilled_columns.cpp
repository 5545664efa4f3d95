#include "io/formats/spilled_columns.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "base/error.h"
#include "io/file.h"
#include "store/element.h"

namespace mvd::core {
namespace {

// A band takes a system call for each column.
constexpr std::uint64_t kBandValues = 1 << 20;
constexpr std::uint64_t kLeastBandRows = 64;

void move_all(const auto& call, int file, std::byte* data, std::uint64_t bytes, off_t offset) {
  while (bytes > 0) {
    const ssize_t moved = call(file, data, bytes, offset);
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) fail_system(moved < 0 ? errno : EIO, "keep the file's columns in TMPDIR");
    data += moved;
    offset += moved;
    bytes -= moved;
  }
}

}  // namespace

SpilledColumns::SpilledColumns(mvd_type type, std::uint64_t rows, std::uint64_t cols,
                               const std::function<void(const Dense&)>& read)
    : rows_(rows),
      file_(create_nameless_file(std::filesystem::temp_directory_path())),
      band_(type, cols, std::min(rows, std::max(kLeastBandRows, kBandValues / cols))) {
  constexpr std::uint64_t kAtOnce = 128 << 10;
  const OwnedDense piece(type, 1, kAtOnce);
  for (std::uint64_t done = 0; done < rows * cols; done += kAtOnce) {
    const Dense some =
        Dense::row_major(type, piece->data, 1, std::min(kAtOnce, rows * cols - done));
    read(some);
    move_all(pwrite, file_.get(), some.data, some.span_bytes(),
             static_cast<off_t>(done * element_bytes(type)));
  }
}

void SpilledColumns::read_band() {
  const std::uint64_t size = element_bytes(band_->type);
  first_ = next_;
  count_ = std::min(band_->cols, rows_ - first_);
  for (std::uint64_t col = 0; col < band_->rows; ++col) {
    move_all(pread, file_.get(), band_->data + col * band_->cols * size, count_ * size,
             static_cast<off_t>((col * rows_ + first_) * size));
  }
}

void SpilledColumns::read_next_rows(const Dense& out) {
  for (std::uint64_t done = 0, count = 0; done < out.rows; done += count, next_ += count) {
    if (next_ == first_ + count_) read_band();
    count = std::min(out.rows - done, first_ + count_ - next_);
    copy(band_->t().row_range(next_ - first_, count), out.row_range(done, count));
  }
}

}  // namespace mvd::core
