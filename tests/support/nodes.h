// Asks the kernel about memory, with no help from hwloc or mvd.
#pragma once

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.h"

namespace mvd::test {

inline int ask_memory_policy(const void* address, unsigned flags) {
  int answer = -1;
  core::checked(static_cast<int>(syscall(SYS_get_mempolicy, &answer, nullptr, 0, address, flags)),
                "get a memory policy");
  return answer;
}

inline int policy_at(const void* address) { return ask_memory_policy(address, MPOL_F_ADDR); }
inline int node_at(const void* address) {
  return ask_memory_policy(address, MPOL_F_ADDR | MPOL_F_NODE);
}

// Containers refuse them.
inline bool has_memory_policies() { return syscall(SYS_mbind, nullptr, 0, 0, nullptr, 0, 0) == 0; }

}  // namespace mvd::test
