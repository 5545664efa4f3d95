// Keeps BLIS from ending the process, and from hanging a forked child.
#pragma once

namespace mvd::core {

// Whether this CPU can run the set of kernels that has this number in BLIS.
bool can_run_kernels(long set);

// Comes before any use of BLIS. Throws MVD_INVALID if the environment would make it abort. A later
// call of BLIS that is refused memory throws std::bad_alloc.
void start_blis();

}  // namespace mvd::core
