#pragma once

#include <mvd/mvd.h>

#include <nlohmann/json.hpp>

// In the global namespace, where argument-dependent lookup finds it for the C struct.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(mvd_table_spec, kind, rows, cols, type, locking, lifetime, init,
                                   init_a, init_b, seed)
