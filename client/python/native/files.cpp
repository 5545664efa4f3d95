// Files and checkpoints.
#include <nanobind/stl/optional.h>

#include <vector>

#include "bindings.h"
#include "group.h"
#include "handle.h"

namespace mvd::python {
namespace {

// Also with no function to tell, so that Ctrl-C ends a long call.
int report_progress(void* function, double done) {
  return Call::run_python([&] {
    handle_signals();
    const nb::handle tell(static_cast<PyObject*>(function));
    if (!tell.is_none()) tell(done);
  });
}

// As an argument of call(), from the fields of mvd_file_options.
class FileArgument {
 public:
  explicit FileArgument(const nb::dict& fields)
      : format_(fields["format"]),
        tensor_(fields["tensor"]),
        keys_(fields["keys"]),
        optimizer_(fields["optimizer"]),
        member_(fields["member"]),
        key_type_(nb::cast<std::optional<mvd_key_type>>(fields["key_type"])),
        header_(nb::cast<std::optional<std::int32_t>>(fields["header"])),
        type_(nb::cast<std::optional<mvd_type>>(fields["type"])),
        index_base_(nb::cast<std::optional<std::int32_t>>(fields["index_base"])),
        progress_(fields["progress"]),
        options_{.size = sizeof options_,
                 .threads = nb::cast<std::uint32_t>(fields["threads"]),
                 .format = format_,
                 .type = type_ ? &*type_ : nullptr,
                 .index_base = index_base_ ? &*index_base_ : nullptr,
                 .tensor = tensor_,
                 .keys = keys_,
                 .capacity = nb::cast<std::uint64_t>(fields["capacity"]),
                 .optimizer = optimizer_,
                 .placement = nb::cast<mvd_placement>(fields["placement"]),
                 .node = nb::cast<std::uint32_t>(fields["node"]),
                 .progress =
                     [](void* self, double done) {
                       return report_progress(static_cast<FileArgument*>(self)->progress_.ptr(),
                                              done);
                     },
                 .context = this,
                 .max_keys = nb::cast<std::uint64_t>(fields["max_keys"]),
                 .ttl = nb::cast<double>(fields["ttl"]),
                 .evict = nb::cast<mvd_eviction>(fields["evict"]),
                 .admit_after = nb::cast<std::uint32_t>(fields["admit_after"]),
                 .grows = nb::cast<bool>(fields["grow"]) ? 1 : 0,
                 .member = member_,
                 .cols = nb::cast<std::uint64_t>(fields["cols"]),
                 .key_type = key_type_ ? &*key_type_ : nullptr,
                 .header = header_ ? &*header_ : nullptr,
                 .all_tensors = nb::cast<bool>(fields["all"]) ? 1 : 0,
                 .summary =
                     [](void* self, const char* text) noexcept {
                       std::string& lines = static_cast<FileArgument*>(self)->summary;
                       (lines += lines.empty() ? "" : "\n") += text;
                     }} {}
  FileArgument(const FileArgument&) = delete;
  FileArgument& operator=(const FileArgument&) = delete;

  operator const mvd_file_options*() const { return &options_; }

  std::string summary;

 private:
  const Text format_, tensor_, keys_, optimizer_, member_;
  const std::optional<mvd_key_type> key_type_;
  const std::optional<std::int32_t> header_;
  const std::optional<mvd_type> type_;
  const std::optional<std::int32_t> index_base_;
  const nb::object progress_;
  const mvd_file_options options_;
};

template <auto kAction>
void run_on_folder(const Session& session, nb::handle folder, const nb::list& chosen,
                   const std::optional<nb::object>& group,
                   const std::optional<nb::object>& progress) {
  std::vector<Text> texts;
  std::vector<Text> saved_texts;
  for (const nb::handle pair : chosen) {
    texts.emplace_back(pair[0]);
    saved_texts.emplace_back(pair[1]);
  }
  const std::vector<const char*> names(texts.begin(), texts.end());
  const std::vector<const char*> saved_names(saved_texts.begin(), saved_texts.end());
  const InUse<mvd_group> ranks = group ? nb::cast<const Group&>(*group).use() : InUse<mvd_group>{};
  const mvd_checkpoint_options options = {sizeof options,    names.data(),
                                          names.size(),      ranks,
                                          report_progress,   progress ? progress->ptr() : Py_None,
                                          saved_names.data()};
  call(kAction, session.use(), Text(folder), &options);
}

}  // namespace

void bind_files(nb::module_& module) {
  module
      .def("load",
           [](const Session& session, nb::handle name, nb::handle path, const nb::dict& options,
              mvd_lifetime lifetime, bool replace) {
             FileArgument file(options);  // NOLINT(misc-const-correctness): the call fills it
             call(mvd_load, session.use(), Text(name), Text(path), file,
                  session.publishing(lifetime, replace));
             return nb::str(file.summary.c_str());
           })
      .def("save",
           [](const Session& session, nb::handle name, nb::handle path, const nb::dict& options) {
             call(mvd_save, session.use(), Text(name), Text(path), FileArgument(options));
           })
      .def("read_sparse",
           [](nb::handle path, const nb::dict& options) {
             return make<Sparse, mvd_sparse>(mvd_sparse_read, Text(path), FileArgument(options));
           })
      .def("write_sparse",
           [](const Sparse& sparse, nb::handle path, const nb::dict& options) {
             call(mvd_sparse_write, sparse.use(), Text(path), FileArgument(options));
           })
      .def("checkpoint", run_on_folder<mvd_checkpoint>)
      .def("restore", run_on_folder<mvd_restore>);
}

}  // namespace mvd::python
