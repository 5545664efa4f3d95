// Tables with no daemon behind them.
#pragma once

#include <memory>
#include <span>

#include "ops/optimizers/registry.h"
#include "support/segments.h"
#include "table/local_table.h"

namespace mvd::test {

inline std::shared_ptr<const core::Shard> new_shard(const core::Spec& spec) {
  const std::size_t bytes = core::Layout(spec).segment_bytes;
  core::Mapping mapping(new_file(bytes).get(), bytes, true);
  core::Shard::format(mapping, spec, 1);
  return std::make_shared<core::Shard>("t", spec, std::move(mapping));
}

inline core::TablePtr new_local_table(const core::Spec& spec) {
  static const core::Control kControl = new_control();
  return std::make_shared<core::LocalTable>(
      new_shard(spec), true, core::Host{&kControl, {}, [](bool /*writes*/) { return 1; }, {}});
}

inline core::Call call_with(core::Verb verb, const mvd_rows& rows, std::span<double> values) {
  return {verb, rows, MVD_F64, std::as_writable_bytes(values).data(), values.size()};
}

}  // namespace mvd::test
