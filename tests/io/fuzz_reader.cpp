// A libFuzzer target for the reader of the format MVD_FUZZ_FORMAT. Any input must give an error of
// ours, or a result; and a sparse result must come back unchanged when it is written and read.
#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>

#include "io/formats/format.h"
#include "matrix/entries.h"

namespace mvd::core {
namespace {

class MemoryFile {
 public:
  explicit MemoryFile(std::span<const std::uint8_t> bytes)
      : file_(memfd_create("fuzz", MFD_CLOEXEC)) {
    if (write(file_.get(), bytes.data(), bytes.size()) != std::ssize(bytes)) std::abort();
  }
  [[nodiscard]] std::string path() const { return fmt::format("/proc/self/fd/{}", file_.get()); }

 private:
  Descriptor file_;
};

std::optional<SparseData> read_any(const std::string& path, const FileOptions& options) {
  const auto check_room = [](std::uint64_t bytes) {
    if (bytes > 8 << 20) fail(MVD_NO_MEMORY, "too large");
  };
  std::optional<OwnedDense> table;
  const auto place = [&](const TableShape& shape) {
    if (shape.rows == 0 || shape.cols == 0) fail(MVD_BAD_FILE, "empty");
    check_room(checked_bytes(shape.type, shape.rows, shape.cols));
    return *table.emplace(shape.type, shape.rows, shape.cols);
  };
  Input input(path, {});
  Reading reading{input, options, check_room, place};
  format_for(path, options).read(reading);
  return std::move(reading.sparse);
}

void check_round_trip(const Sparse& matrix) {
  const FileOptions options = {.format = MVD_FUZZ_FORMAT};
  const std::string path = fmt::format("/dev/shm/mvd-fuzz-{}", getpid());
  Output output(path);
  format_for(path, options).write_sparse(output, matrix, options);
  output.commit();
  const std::optional<SparseData> again = read_any(path, options);
  std::remove(path.c_str());
  if (!equal(matrix, again->view(), 0) || again->view().entries != matrix.entries) std::abort();
}

}  // namespace
}  // namespace mvd::core

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace mvd::core;
  // The length chooses the type, so that any file can be a seed.
  FileOptions options = {.format = MVD_FUZZ_FORMAT};
  if (size % 8 <= MVD_I64) options.type = static_cast<mvd_type>(size % 8);
  std::optional<SparseData> sparse;
  try {
    sparse = read_any(MemoryFile({data, size}).path(), options);
  } catch (const Error&) {
    return 0;
  }
  if (sparse && std::max(sparse->shape.rows, sparse->shape.cols) <= INT32_MAX)
    check_round_trip(sparse->view());
  return 0;
}
