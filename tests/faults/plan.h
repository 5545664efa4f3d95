#pragma once

#include <cstdint>

namespace mvd::test {

struct Plan {
  int kills = 500;  // on one machine
  int volleys = 0;
  int faults = 600;  // on three shards
  std::uint64_t seed = 1;
};
inline Plan plan;

}  // namespace mvd::test
