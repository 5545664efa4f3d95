#pragma once

#include <string>
#include <vector>

#include "results.h"

namespace mvd::bench {

// Where to put tables, if there is a choice, and how many workers to run.
std::vector<std::string> advise(const Results& results);

}  // namespace mvd::bench
