#pragma once

#include <hwy/targets.h>

#include "support/sandbox.h"

namespace mvd::test {

// libmvd and the tests share one Highway, so this chooses libmvd's loops too.
class OnEachTarget : public WithDaemon, public testing::WithParamInterface<std::int64_t> {
 public:
  static auto targets() { return testing::ValuesIn(hwy::SupportedAndGeneratedTargets()); }
  static const char* name(const testing::TestParamInfo<std::int64_t>& test) {
    return hwy::TargetName(test.param);
  }

 protected:
  OnEachTarget() { hwy::SetSupportedTargetsForTest(GetParam()); }
  ~OnEachTarget() override { hwy::SetSupportedTargetsForTest(0); }

  // Under one name, so each call ends the table before.
  Table fresh(const TableSpec& spec, unsigned threads = 1) {
    mvd_remove(session.handle(), "fresh");
    return (threads > 1 ? connect({.threads = threads}) : session).ensure("fresh", spec);
  }
};

}  // namespace mvd::test
