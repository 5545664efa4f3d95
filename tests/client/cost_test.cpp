// In steady state, a call on a table makes no system call and no allocation.
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <csignal>
#include <numeric>

#include "support/sandbox.h"

namespace {
std::atomic<std::size_t> allocations = 0;
}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-*): the names are glibc's and the
// sanitizer's.
#ifdef MVD_SANITIZED
extern "C" [[gnu::visibility("default")]] void __sanitizer_malloc_hook(const volatile void*,
                                                                       std::size_t) {
  ++allocations;
}
#else
extern "C" void* __libc_malloc(std::size_t);
extern "C" [[gnu::visibility("default")]] void* malloc(std::size_t bytes) noexcept {
  ++allocations;
  return __libc_malloc(bytes);
}
extern "C" void* __libc_memalign(std::size_t, std::size_t);
extern "C" [[gnu::visibility("default")]] void* aligned_alloc(std::size_t alignment,
                                                              std::size_t bytes) noexcept {
  ++allocations;
  return __libc_memalign(alignment, bytes);
}
#endif
// NOLINTEND(bugprone-reserved-identifier,readability-*)

namespace mvd::test {
namespace {

// From here on, any system call but exit kills the process.
void forbid_system_calls() {
  prctl(PR_SET_DUMPABLE, 0);
  filter_system_calls(SYS_exit_group, SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS);
}

class SteadyState : public WithDaemon {
 protected:
  SteadyState() { std::iota(ids_.begin(), ids_.end(), 0); }

  void make_calls() {
    for (const Table* table : {&matrix_, &array_, &keyed_}) {
      const std::span values(values_.data(), ids_.size() * table->cols());
      for (const Rows& rows : {Rows(ids_), Rows::range(3, ids_.size())}) {
        table->add(rows, values);
        table->set(rows, values);
        table->get(rows, values);
        table->step(rows, values);
      }
      table->add({7}, values.first(table->cols()));
      table->get({7}, values.first(table->cols()));
      const std::array<std::size_t, 2> offsets = {0, ids_.size()};
      const Bags bags{.ids = ids_, .offsets = offsets, .padding = 5};
      pool(*table, bags, values.first(table->cols()));
      pool_step(*table, bags, values.first(table->cols()));
    }
  }

  // How a child ends that warms up, and then does `work` with system calls forbidden.
  int status_without_system_calls(const std::function<void()>& work) {
    return Child([&] {
             make_calls();
             forbid_system_calls();
             work();
             syscall(SYS_exit_group, 0);
           })
        .wait();
  }

  const Table matrix_ = session.ensure("matrix", {.rows = 5000, .cols = 64, .optimizer = {"adam"}});
  const Table keyed_ = session.ensure(
      "keyed", {.kind = Kind::keyed, .rows = 1027, .cols = 64, .optimizer = {"adagrad"}});
  const Table array_ =
      session.ensure("array", {.kind = Kind::array, .rows = 5000, .optimizer = {"sgd"}});
  std::vector<int> ids_ = std::vector<int>(1024);
  Floats values_ = Floats(ids_.size() * 64);
};

TEST_F(SteadyState, MakesNoSystemCall) {
  ASSERT_EQ(status_without_system_calls([] { syscall(SYS_getppid); }), 128 + SIGSYS);
  EXPECT_EQ(status_without_system_calls([&] { make_calls(); }), 0);
}

TEST_F(SteadyState, MakesNoAllocation) {
  const std::size_t at_first = allocations;
  const Table large = connect({.threads = 2}).ensure("large", {.rows = 1 << 14, .cols = 64});
  Floats all = all_of(large);
  ASSERT_GT(allocations, at_first) << "allocations are not being counted";

  // Helper threads allocate as they start, and may start late.
  EXPECT_TRUE(eventually([&] {
    const std::size_t before = allocations;
    for (int round = 0; round < 20; ++round) {
      make_calls();
      large.add(all);
    }
    return allocations == before;
  }));
}

}  // namespace
}  // namespace mvd::test
