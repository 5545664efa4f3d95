#include <string_view>

#include "arrays.h"
#include "bindings.h"
#include "tensors.h"

namespace mvd::python {
namespace {

// torch.compile calls nanobind's own methods without their object. It knows CPython's wrapper.
void wrap_methods(nb::handle type) {
  const auto members = nb::cast<nb::dict>(type.attr("__dict__").attr("copy")());
  for (const auto& [name, member] : members) {
    if (std::string_view(Py_TYPE(member.ptr())->tp_name) != "nanobind.nb_method") continue;
    const nb::object wrapped = nb::steal(PyInstanceMethod_New(member.ptr()));
    if (!wrapped.is_valid()) throw nb::python_error();
    nb::setattr(type, name, wrapped);
  }
}

}  // namespace
}  // namespace mvd::python

NB_MODULE(_native, module) {
  using namespace mvd::python;
  // Handles that a daemon thread or a view still holds at exit are no fault.
  nb::set_leak_warnings(false);
  import_numpy();
  module.attr("VERSION") = mvd_version();
  module.def("note_written", note_written);
  bind_sessions(module);
  bind_groups(module);
  bind_tables(module);
  bind_functions(module);
  bind_features(module);
  bind_sparse(module);
  bind_files(module);
  for (const char* handle : {"Session", "Group", "Table", "Sparse"})
    wrap_methods(module.attr(handle));
}
