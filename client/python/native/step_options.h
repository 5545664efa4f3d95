#pragma once

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <map>
#include <mvd/optimizer.hpp>
#include <string>

#include "call.h"

namespace mvd::python {

using Settings = std::map<std::string, double>;

inline Parameters parameters_of(const Settings& settings) {
  Parameters parameters;
  for (const auto& [name, value] : settings) parameters.push_back({name, value});
  return parameters;
}

// As an argument of call(). Python holds the StepOptions.
struct StepArgument : detail::CStepOptions {
  using CStepOptions::CStepOptions;
  operator const mvd_step_options*() const { return get(); }
};

}  // namespace mvd::python
