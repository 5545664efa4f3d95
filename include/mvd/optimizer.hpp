// Which optimizer a table has, and how one call applies it.
#pragma once

#include <mvd/mvd.h>
#include <mvd/error.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace mvd {

struct Parameter {
  std::string name;
  double value;
};

/// Such as {{"lr", 0.01}, {"l1", 1e-6}}.
using Parameters = std::vector<Parameter>;

/// {"adam", {{"lr", 0.01}}}. With no name, the table has no optimizer.
struct Optimizer {
  std::string name = {};
  Parameters parameters = {};
  /// How many workers have state of their own; with 0, all share one.
  std::uint64_t workers = 0;
};

struct StepOptions {
  /// These replace the handle's, for this call.
  Parameters parameters = {};
  /// Whether a repeated id takes one step for the sum of its gradients, or one for each.
  bool merge = true;
  /// Refuses the whole call if a gradient is not finite, or its square overflows.
  bool check_finite = true;
  /// Whose state to use, if each worker has its own. By default, the launcher's rank.
  std::optional<std::int32_t> worker = {};
};

namespace detail {

// The result points into `parameters`.
inline std::vector<mvd_parameter> to_c(const Parameters& parameters) {
  std::vector<mvd_parameter> c;
  c.reserve(parameters.size());
  for (const Parameter& parameter : parameters)
    c.push_back({whole(parameter.name), parameter.value});
  return c;
}

class CStepOptions {
 public:
  explicit CStepOptions(const StepOptions& options) : parameters_(to_c(options.parameters)) {
    c_.size = sizeof c_;
    if (!options.merge) c_.flags |= MVD_STEP_EACH_REPEAT;
    if (!options.check_finite) c_.flags |= MVD_STEP_UNCHECKED;
    c_.parameters = parameters_.data();
    c_.parameter_count = parameters_.size();
    c_.worker = options.worker ? &*options.worker : nullptr;
  }
  CStepOptions(const CStepOptions&) = delete;
  CStepOptions& operator=(const CStepOptions&) = delete;

  [[nodiscard]] const mvd_step_options* get() const { return &c_; }

 private:
  std::vector<mvd_parameter> parameters_;
  mvd_step_options c_ = {};
};

}  // namespace detail
}  // namespace mvd
