#pragma once

#include <string>

#include "results.h"

namespace mvd::bench {

// One HTML page that needs no other file, and runs no script.
std::string as_page(const Results& results);

}  // namespace mvd::bench
