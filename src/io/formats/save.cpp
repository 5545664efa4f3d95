// From an object to a file.
#include <filesystem>

#include "base/text.h"
#include "cluster/lifecycle.h"
#include "io/formats/transfer.h"

namespace mvd::core {
namespace {

void refuse_load_options(const FileOptions& options) {
  if (options.type || options.shapes_a_table() || !options.member.empty() || options.cols > 0 ||
      options.key_type || options.header || options.all_tensors) {
    fail(MVD_INVALID,
         "only a format, an index base, a tensor and keys apply to saving; the other options apply "
         "to loading");
  }
}

// A file's header counts its keys, so it is of no worth if one goes before its row is read. Then
// the rows are copied first; and so they are at once if the file cannot be taken back.
bool try_writing(Scan& scan, bool copies, const Format& format, const std::string& path,
                 const FileOptions& options) {
  Output output(path);
  std::optional<Output> keys;
  if (options.has_key_file()) keys.emplace(options.keys);
  std::optional<Mapping> spool;
  if (scan.keys().size() > 0 && (copies || !output.is_unseen() || (keys && !keys->is_unseen()))) {
    spool = output.spool(checked_bytes(scan.spec().type, scan.rows(), scan.spec().cols));
    scan.settle(spool->data());
  }
  if (keys) write_npy_keys(*keys, scan);
  format.write_table(output, scan, options);
  if (scan.has_missed()) return false;
  output.finish();  // so that neither file is replaced unless both are whole
  if (keys) keys->commit();
  output.commit();
  return true;
}

void write_table(const Table& table, const std::string& path, FileOptions options) {
  const Format& format = format_to_write(path, options);
  refuse_load_options(options);
  if (format.write_table == nullptr) {
    fail(MVD_INVALID,
         "'{}' is a table, which mvd does not write as {}; use npy, safetensors, word2vec, csv or "
         "mtx",
         table.name(), format.name);
  }
  const bool is_keyed = table.is_keyed();
  if (!is_keyed && !options.keys.empty())
    fail(MVD_INVALID, "table '{}' has no keys for --keys to take", table.name());
  if (!options.keys.empty() && (format.takes & Format::kKeyFile) == 0)
    fail(MVD_INVALID, "the {} format has the keys in its lines, and takes no --keys", format.name);
  if (is_keyed && options.keys.empty() && format.takes == Format::kKeyFile)
    fail(MVD_INVALID, "table '{}' is keyed; name a .npy file for its keys with --keys",
         table.name());
  if (options.has_key_file() &&
      std::filesystem::weakly_canonical(std::filesystem::absolute(options.keys)) ==
          std::filesystem::weakly_canonical(std::filesystem::absolute(path))) {
    fail(MVD_INVALID, "the keys and the rows need a file each");
  }
  if (options.tensor.empty()) options.tensor = table.name();
  check_name("tensor name", options.tensor);
  if (is_keyed && !options.keys.empty() && !options.has_key_file())
    check_name("tensor name", options.keys);

  Scan scan(table);
  if (!try_writing(scan, false, format, path, options))
    try_writing(scan, true, format, path, options);
}

}  // namespace

void write_sparse(const Sparse& matrix, const std::string& path, const FileOptions& options) {
  const Format& format = format_to_write(path, options);
  refuse_load_options(options);
  if (!options.keys.empty()) fail(MVD_INVALID, "--keys applies to tables, not to a sparse matrix");
  if (format.write_sparse == nullptr)
    fail(MVD_INVALID, "mvd writes no sparse matrix in the {} format; use mtx, libsvm or bmat",
         format.name);
  Output output(path);
  format.write_sparse(output, matrix, options);
  output.commit();
}

void save(const DaemonLink& link, const std::string& name, const std::string& path,
          const FileOptions& options) {
  const SaveNotice notice;
  control::Open request{.name = name, .pinned = true, .save = notice.id()};
  const Message lent = link.ask(request);
  const std::string kind = lent.body.at("object");
  if (kind == kSparseObject) {
    write_sparse(Image(lent, link.limit()).matrix(), path, options);
    return notice.confirm(link);
  }
  if (kind != kTableObject)
    fail(MVD_INVALID, "'{}' is a {}, which no file format holds", name, kind);
  request.owner = lent.body.at("owner").get<std::string>();
  const TablePtr table = open_table(link.cluster, request);
  write_table(*table, path, options);
  // No file has an optimizer's state.
  if (RecordFormat(table->layout()).state_parts() == 0 && !table->spec().evicts())
    notice.confirm(link);
}

}  // namespace mvd::core
