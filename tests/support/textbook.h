// The optimizers as their papers state them, in double precision and with no code of the engine's.
#pragma once

#include <mvd/optimizer.hpp>

#include <map>
#include <string>
#include <vector>

namespace mvd::test {

using Doubles = std::vector<double>;

struct TextbookRow {
  Doubles weights;
  std::map<std::string, Doubles> state = {};

  // A parameter that is not given is 0, except that `grad_scale` is 1.
  void step(const std::string& optimizer, const Parameters& parameters, Doubles gradient);
};

}  // namespace mvd::test
