#pragma once

#include <multiverso/multiverso.h>

#include "support/sandbox.h"

namespace mvd::test {

// No test of it starts a daemon, and each runs Multiverso in processes of its own.
class Multiverso : public Sandbox {
 protected:
  static void init_as(int rank, int ranks, Words flags = {}, const char* job = "job") {
    setenv("MVD_RANK", std::to_string(rank).c_str(), 1);
    setenv("MVD_RANKS", std::to_string(ranks).c_str(), 1);
    setenv("MVD_JOB", job, 1);
    std::vector<char*> argv;
    for (std::string& flag : flags) argv.push_back(flag.data());
    int argc = static_cast<int>(argv.size());
    multiverso::MV_Init(&argc, argv.data());
  }

  // Runs `body` as each rank of a job, between MV_Init and MV_ShutDown.
  static void run_job(int ranks, const Words& flags, const std::function<void(int)>& body) {
    in_processes(ranks, [&](int rank) {
      init_as(rank, ranks, flags);
      body(rank);
      multiverso::MV_ShutDown();
    });
  }

  static Outcome outcome_of(const std::function<void()>& program) {
    return Program({"true"}, program).finish();
  }
};

}  // namespace mvd::test
