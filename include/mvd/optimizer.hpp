// Which optimizer a table has, and how one call applies it.
#pragma once

#include <mvd/mvd.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace mvd {

/// Names and values, such as {{"lr", 0.01}, {"l1", 1e-6}}. It does not own the names.
using Parameters = std::vector<mvd_parameter>;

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
  /// Refuses the whole call if it holds a NaN or an infinity.
  bool check_finite = false;
  /// Whose state to use, if each worker has its own. By default, the launcher's rank.
  std::optional<std::int32_t> worker = {};
};

namespace detail {

inline mvd_step_options to_c(const StepOptions& options) {
  mvd_step_options c = {};
  c.size = sizeof c;
  if (!options.merge) c.flags |= MVD_STEP_EACH_REPEAT;
  if (options.check_finite) c.flags |= MVD_STEP_CHECK_FINITE;
  c.parameters = options.parameters.data();
  c.parameter_count = options.parameters.size();
  c.worker = options.worker ? &*options.worker : nullptr;
  return c;
}

}  // namespace detail
}  // namespace mvd
