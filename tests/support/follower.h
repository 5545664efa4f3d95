#pragma once

#include <chrono>
#include <string>

#include "support/sandbox.h"
#include "transport/ask.h"

namespace mvd::test {

// The daemon's own report, with no program started for it.
inline Json report_of(const std::string& socket) {
  return core::ask(socket, core::control::Report{.activity = true}, {}).body;
}

// Waits until the follower at that socket shows an instant from after this call began.
inline testing::AssertionResult catches_up(const std::string& socket) {
  const auto start = std::chrono::steady_clock::now();
  Json report;
  const auto is_ahead = [&] {
    const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - start;
    report = report_of(socket);
    return !report["lag"].is_null() && report["lag"] < waited.count();
  };
  if (eventually(is_ahead)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "it stays behind: " << report["follow_failure"];
}

}  // namespace mvd::test
