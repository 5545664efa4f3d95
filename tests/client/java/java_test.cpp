#include "support/sandbox.h"

namespace mvd::test {
namespace {

using Java = Sandbox;

TEST_F(Java, TwoVirtualMachinesAreRanks) {
  const Outcome outcome = run_mvd({"run", "-n", "2", "--", MVD_JAVA, "-Xcheck:jni",
                                   "-XX:-UsePerfData", "-cp", MVD_CLASS_PATH, "RabitTest"});
  EXPECT_TRUE(ended(outcome, 0));
  EXPECT_THAT(outcome.out, testing::AnyOf("rank 0 😀\nrank 1 😀\n", "rank 1 😀\nrank 0 😀\n"));
}

}  // namespace
}  // namespace mvd::test
