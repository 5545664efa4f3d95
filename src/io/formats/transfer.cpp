#include "io/formats/transfer.h"

#include <algorithm>
#include <filesystem>

#include "base/resources.h"
#include "base/text.h"
#include "cluster/lifecycle.h"
#include "ops/optimizers/registry.h"

namespace mvd::core {
namespace {

// Such a table is to get more keys than its file has.
bool is_open_ended(const FileOptions& options) {
  return options.grows || options.eviction != Spec::Eviction() || options.admit_after > 0;
}

bool shapes_a_table(const FileOptions& options) {
  return options.capacity > 0 || is_open_ended(options) || !options.optimizer.empty() ||
         options.placement != Placement();
}

void refuse_table_options(const FileOptions& options) {
  if (!options.keys.empty() || shapes_a_table(options)) {
    fail(MVD_INVALID,
         "--keys, --capacity, --grow, --evict, --admit-after, --optimizer and --placement apply to "
         "tables, not to a sparse matrix");
  }
}

void refuse_load_options(const FileOptions& options) {
  if (options.type || shapes_a_table(options)) {
    fail(MVD_INVALID,
         "a type, a capacity, growth, eviction, admission, an optimizer and a placement apply to "
         "loading, not to saving");
  }
}

// Reads a file into a draft.
class Loader {
 public:
  Loader(const DaemonLink& link, const std::string& name, const FileOptions& options,
         const mvd_publish_options& publish)
      : name_(name),
        options_(options),
        lifetime_(publish.lifetime),
        publication_(link, name, publish) {}

  void load(const Format& format, Input& input) {
    const auto expect_sparse = [&](std::uint64_t bytes) {
      refuse_table_options(options_);
      publication_.check_room(bytes);
    };
    Reading reading{input, options_, expect_sparse, {}};
    reading.place = [&](const TableShape& shape) { return place(shape, reading); };
    if (options_.has_key_file()) {
      Input keys(options_.keys, {});
      read_npy_keys(keys, reading);
    }
    format.read(reading);
    if (reading.sparse) {
      const BatchSlot slot{reading.sparse->view()};
      publication_.draft_image(kSparseObject, {&slot, 1});
    } else if (reading.keys) {
      insert_rows(*reading.keys, reading.has_signed_keys, input);
    } else if (rows_) {
      set_rows(mvd_all_rows());
    }
    if (options_.progress) options_.progress(1);
    publication_.commit(Publication::Source::kFile);
  }

 private:
  // `given` has the file's rows.
  void describe_keys(const Reading& reading, const KeyList& keys, mvd_table_spec& given) const {
    const auto [by, max_keys, ttl] = options_.eviction;
    if (options_.capacity > 0 && options_.grows)
      fail(MVD_INVALID, "a table with --grow has no --capacity");
    if (options_.capacity > 0 && options_.capacity < given.rows)
      fail(MVD_INVALID, "--capacity is {}, but there are {} rows", options_.capacity, given.rows);
    if (max_keys > 0 && max_keys < given.rows)
      fail(MVD_INVALID, "--max-keys is {}, but there are {} rows", max_keys, given.rows);
    const std::uint64_t capacity = options_.capacity > 0     ? options_.capacity
                                   : is_open_ended(options_) ? 0
                                                             : reading.capacity.value_or(1);
    given.kind = MVD_KIND_KEYED;
    given.rows = capacity > 0 ? std::max(given.rows, capacity) : 0;
    given.key_type = keys.has_strings() ? MVD_KEY_STRING : MVD_KEY_INTEGER;
    given.evict = by;
    given.max_keys = max_keys;
    given.ttl = ttl;
    given.admit_after = options_.admit_after;
  }

  // If it can be, it is read straight into shared memory.
  Dense place(const TableShape& shape, const Reading& reading) {
    const bool is_keyed = reading.keys.has_value();
    if (!is_keyed && (options_.capacity > 0 || is_open_ended(options_))) {
      fail(
          MVD_INVALID, "{} to a keyed table; name its keys with --keys",
          options_.capacity > 0 ? "--capacity applies" : "--grow, --evict and --admit-after apply");
    }
    mvd_table_spec given{};
    given.kind = shape.is_vector ? MVD_KIND_ARRAY : MVD_KIND_MATRIX;
    given.rows = shape.rows;
    if (is_keyed) describe_keys(reading, *reading.keys, given);
    given.cols = shape.cols;
    given.type = shape.type;
    given.lifetime = lifetime_;
    given.optimizer = options_.optimizer.c_str();
    given.placement = options_.placement.form;
    given.node = options_.placement.node;
    if ((given.rows == 0 && !is_keyed) || given.cols == 0)
      fail(MVD_BAD_FILE, "its array is {} x {}, and a table cannot be empty", shape.rows,
           shape.cols);
    Spec spec = checked_spec(name_, given);
    if (spec.grows()) spec.most_keys = shape.rows;
    // Integers that were floats could not start as those did.
    if (is_keyed && reading.init && (!options_.type || is_floating(*options_.type))) {
      std::tie(spec.init, spec.init_a, spec.init_b, spec.seed, spec.generator) = *reading.init;
      spec.is_loaded = true;
      check_initial_values(name_, spec);
    }
    table_ = &publication_.draft_table(spec);
    const std::span memory =
        is_keyed ? std::span<std::byte>()
                 : table_->memory_to_fill(RecordFormat::kValues, {0, table_->layout().data_bytes});
    if (memory.empty()) return *rows_.emplace(shape.type, shape.rows, shape.cols);
    return Dense::row_major(shape.type, memory.data(), shape.rows, shape.cols);
  }

  void set_rows(const mvd_rows& which) {
    const Dense& rows = **rows_;
    table_->run(op::Move{{Verb::kSet, which, rows.type, rows.data, rows.rows * rows.cols}});
  }

  void insert_rows(KeyList& keys, bool is_signed, const Input& input) {
    const Spec& spec = table_->spec();
    const Dense& rows = **rows_;
    if (keys.size() != rows.rows)
      input.reject("it has {} rows, but there are {} keys", rows.rows, keys.size());
    mvd_rows which = listed(spec, keys.ids());
    if (is_signed) which.form = MVD_ROWS_I64;
    if (spec.admits()) table_->run(op::Admit{which});
    set_rows(which);
    table_->add_history({.signs = signs_of(which)});
    if (table_->run(op::CountKeys()) == keys.size()) return;
    keys.sort(is_signed);
    const auto twice = std::ranges::adjacent_find(
        keys.ids(), [&](std::uint64_t a, std::uint64_t b) { return is_same_key(spec, a, b); });
    if (twice != keys.ids().end())
      input.reject("two of its rows have the key {}", shown_id(which, *twice));
    fail(MVD_FULL, "table '{}' has no room for the {} keys of {}, and would evict some", name_,
         keys.size(), input.path());
  }

  const std::string& name_;
  const FileOptions& options_;
  const mvd_lifetime lifetime_;
  Publication publication_;
  const Table* table_ = nullptr;
  std::optional<OwnedDense> rows_;  // unless they go straight into it
};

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
  const Format& format = format_for(path, options);
  refuse_load_options(options);
  if (format.write_table == nullptr) {
    fail(MVD_INVALID,
         "'{}' is a table, which the {} format does not hold; use npy, safetensors or mtx",
         table.name(), format.name);
  }
  const bool is_keyed = table.is_keyed();
  if (!is_keyed && !options.keys.empty())
    fail(MVD_INVALID, "table '{}' has no keys for --keys to take", table.name());
  if (is_keyed && options.keys.empty() && format.write_table != write_safetensors)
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

SparseData read_sparse(const std::string& path, const FileOptions& options) {
  const Format& format = format_for(path, options);
  refuse_table_options(options);
  Input input(path, options.progress);
  Reading reading{input, options, check_headroom, [](const TableShape&) -> Dense {
                    fail(MVD_INVALID, "the file is dense; load it as a table");
                  }};
  format.read(reading);
  if (options.progress) options.progress(1);
  return std::move(*reading.sparse);
}

void write_sparse(const Sparse& matrix, const std::string& path, const FileOptions& options) {
  const Format& format = format_for(path, options);
  refuse_load_options(options);
  refuse_table_options(options);
  if (format.write_sparse == nullptr)
    fail(MVD_INVALID, "the {} format holds no sparse matrix; use mtx, libsvm or bmat", format.name);
  Output output(path);
  format.write_sparse(output, matrix, options);
  output.commit();
}

void load(const DaemonLink& link, const std::string& name, const std::string& path,
          const FileOptions& options, const mvd_publish_options& publish) {
  Input input(path, options.progress);
  const Format& format = format_for(path, options);
  Loader(link, name, options, publish).load(format, input);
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
  if (RecordFormat(table->layout()).count() == 1) notice.confirm(link);
}

}  // namespace mvd::core
