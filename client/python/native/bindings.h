// The parts of the module mvd._native. _native.pyi names the arguments.
#pragma once

#include "call.h"

namespace mvd::python {

void bind_sessions(nb::module_& module);
void bind_groups(nb::module_& module);
void bind_tables(nb::module_& module);
void bind_functions(nb::module_& module);
void bind_features(nb::module_& module);
void bind_sparse(nb::module_& module);
void bind_files(nb::module_& module);

}  // namespace mvd::python
