// A libFuzzer target for the reader of the format MVD_FUZZ_FORMAT, or with "any", for guessing it
// too. Any input must give an error of ours, or a result; and a sparse result must come back
// unchanged when it is written and read.
#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>

#include "io/formats/format.h"
#include "matrix/entries.h"
#include "support/local_tables.h"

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

void check_small(std::uint64_t bytes) {
  if (bytes > 8 << 20) fail(MVD_NO_MEMORY, "too large");
}

TablePtr draft_of(const TableShape& shape) {
  mvd_table_spec given{};
  given.kind = shape.key_type ? MVD_KIND_KEYED : MVD_KIND_MATRIX;
  given.rows = shape.key_type ? 4096 : shape.rows;
  given.cols = shape.cols;
  given.type = shape.type;
  given.key_type = shape.key_type.value_or(MVD_KEY_INTEGER);
  const Spec spec = checked_spec("t", given);
  const Layout layout(spec);
  check_small(layout.data_bytes);
  TablePtr table = test::new_local_table(spec);
  if (layout.grows) table->mapped()->index()->set_ready(layout.most());
  return table;
}

std::optional<SparseData> read_any(const std::string& path, const FileOptions& options) {
  TablePtr table;
  const auto draft = [&](const TableShape& shape) -> const Table& {
    return *(table = draft_of(shape));
  };
  Package package(path, "", {}, [] { return 0; });
  const Format& format = format_to_read(package, options);
  Reading reading{&package, options, format.name, check_small, check_small, draft};
  format.read(reading);
  package.finish();
  return std::move(reading.sparse);
}

void check_round_trip(const Sparse& matrix) {
  const bool is_libsvm = matrix.labels.exist();
  FileOptions options = {.format = is_libsvm                                     ? "libsvm"
                                   : std::string_view(MVD_FUZZ_FORMAT) == "bmat" ? "bmat"
                                                                                 : "mtx"};
  const std::string path = fmt::format("/dev/shm/mvd-fuzz-{}", getpid());
  Output output(path);
  format_to_write(path, options).write_sparse(output, matrix, options);
  output.commit();
  options.type = matrix.type;
  const std::optional<SparseData> again = read_any(path, options);
  std::remove(path.c_str());
  // LIBSVM needs zeros for an empty last column, and for a row that has nothing at all.
  if (is_libsvm && matrix.cols == 0) return;
  if (!equal(matrix, again->view(), 0) || (!is_libsvm && again->view().entries != matrix.entries))
    std::abort();
}

}  // namespace
}  // namespace mvd::core

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace mvd::core;
  // The length chooses the type, so that any file can be a seed.
  FileOptions options = {.format =
                             std::string_view(MVD_FUZZ_FORMAT) != "any" ? MVD_FUZZ_FORMAT : ""};
  if (size % 16 < kTableTypes.size()) options.type = kTableTypes.at(size % 16);
  options.all_tensors =
      size % 5 == 0 && (options.format == "safetensors" || options.format == "npz");
  std::optional<SparseData> sparse;
  try {
    sparse = read_any(MemoryFile({data, size}).path(), options);
  } catch (const Error&) {
    return 0;
  }
  if (sparse && sparse->shape.rows > 0 &&
      std::max(sparse->shape.rows, sparse->shape.cols) <= INT32_MAX)
    check_round_trip(sparse->view());
  return 0;
}
