#include "arrays.h"
#include "bindings.h"

NB_MODULE(_native, module) {
  using namespace mvd::python;
  // Handles that a daemon thread or a view still holds at exit are no fault.
  nb::set_leak_warnings(false);
  import_numpy();
  module.attr("VERSION") = mvd_version();
  bind_sessions(module);
  bind_groups(module);
  bind_tables(module);
  bind_functions(module);
  bind_sparse(module);
  bind_files(module);
}
